#include "checkpoint/stepped_read.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "checkpoint/open_checkpoint.h"
#include "codec/checksums.h"
#include "tensor/allocation.h"
#include "tensor/copy.h"

namespace tensorkeep {
namespace {

/// What the boxes that are read together may take, and how many they may be.
constexpr std::uint64_t kStepBatchBytes = std::uint64_t{8} << 20U;
constexpr std::size_t kStepBatchBoxes = 1024;

/// The stored box around a `tile` of the result.
Box box_around(const Box& tile, std::span<const AxisSteps> axes) {
  Box box;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const std::int64_t first = axes[axis].start + tile[axis].start * axes[axis].step;
    const std::int64_t last = first + (tile[axis].length - 1) * axes[axis].step;
    box.push_back(tile[axis].length == 0 ? Extent{0, 0} : Extent{std::min(first, last), std::abs(last - first) + 1});
  }
  return box;
}

/// The most elements for a tile of the result, such that the box around it fits a batch and spans no unwanted chunk.
std::int64_t stepped_tile_elements(const Shape& stored, std::span<const AxisSteps> axes, std::uint64_t element_bytes) {
  std::int64_t elements = 1;
  // What one index of the axis at hand takes, in the box and in the stored tensor.
  std::uint64_t box_bytes = element_bytes;
  std::uint64_t stored_bytes = element_bytes;
  for (std::size_t axis = axes.size(); axis-- > 0; stored_bytes *= stored[axis]) {
    const std::int64_t count = axes[axis].count;
    const std::int64_t step = count > 1 ? std::abs(axes[axis].step) : 1;
    const auto room = static_cast<std::int64_t>(std::max<std::uint64_t>(kStepBatchBytes / box_bytes, 1));
    const std::int64_t fitting = (step - 1) * stored_bytes >= format::kChunkBytes ? 1 : (room - 1) / step + 1;
    if (fitting < count) {
      return elements * fitting;
    }
    elements *= count;
    box_bytes *= (count - 1) * step + 1;
  }
  return elements;
}

/// The wanted elements among those of the `box` around a tile, in the result's order.
TensorView picked_from(const Tensor& box, const Box& tile, std::span<const AxisSteps> axes) {
  TensorView view{box.dtype(), shape_of(tile), box.data(), dense_strides(box.dtype(), box.shape())};
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis].step < 0) {
      view.data = static_cast<const char*>(view.data) + (box.shape()[axis] - 1) * view.strides[axis];
    }
    view.strides[axis] *= view.shape[axis] > 1 ? axes[axis].step : 1;
  }
  return view;
}

}  // namespace

Tensor read_with_steps(const Reader& reader, std::string_view name, std::span<const AxisSteps> axes) {
  Shape shape;
  for (const AxisSteps& axis : axes) {
    shape.push_back(axis.count);
  }
  // Nothing is allocated until the files are known to hold all that is asked for.
  const ReadRequest whole{name, box_around(whole_box(shape), axes)};
  const TensorInfo& tensor = *OpenCheckpoint::of(reader).select({&whole, 1})[0].tensor;
  Tensor result = allocate_tensor(tensor.dtype, shape);
  if (element_count(shape) == 0) {
    return result;
  }
  const std::uint64_t element_bytes =
      element_size(tensor.dtype) + (holds_strings(tensor.dtype) ? tensor.bytes / element_count(tensor.shape) : 0);
  const Tiling tiles(shape, stepped_tile_elements(tensor.shape, axes, element_bytes));
  for (std::int64_t done = 0; done < tiles.size();) {
    std::vector<ReadRequest> batch;
    std::uint64_t bytes = 0;
    for (std::int64_t tile = done; tile < tiles.size() && batch.size() < kStepBatchBoxes; ++tile) {
      Box box = box_around(tiles[tile], axes);
      if ((bytes += volume(box) * element_bytes) > kStepBatchBytes && !batch.empty()) {
        break;
      }
      batch.push_back({name, std::move(box)});
    }
    for (const Tensor& box : reader.read_many(batch)) {
      const Box tile = tiles[done++];
      copy_elements(picked_from(box, tile, axes), subview(result.mutable_view(), tile));
    }
  }
  return result;
}

}  // namespace tensorkeep
