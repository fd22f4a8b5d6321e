#include "engine/read/slice_map.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "core/text.h"

namespace tensorkeep {
namespace {

std::size_t most_divided_axis(const std::vector<Box>& boxes) {
  std::size_t best_axis = 0;
  std::ptrdiff_t most_starts = 0;
  std::vector<std::int64_t> starts(boxes.size());
  for (std::size_t axis = 0; axis < boxes[0].size(); ++axis) {
    std::ranges::transform(boxes, starts.begin(), [axis](const Box& box) { return box[axis].start; });
    std::ranges::sort(starts);
    if (const std::ptrdiff_t distinct = std::unique(starts.begin(), starts.end()) - starts.begin();
        distinct > most_starts) {
      most_starts = distinct;
      best_axis = axis;
    }
  }
  return best_axis;
}

}  // namespace

SliceMap::SliceMap(const TensorInfo& tensor) : order_(tensor.slices.size()) {
  for (const Slice& slice : tensor.slices) {
    boxes_.push_back(resolve(slice, tensor.shape));
    shapes_.push_back(shape_of(boxes_.back()));
  }
  if (const auto overlap = find_overlap(boxes_)) {
    const Box& first = boxes_[overlap->first];
    const Box& second = boxes_[overlap->second];
    throw CorruptError(covers(first, tensor.shape) && covers(second, tensor.shape)
                           ? "it is stored more than once"
                           : fmt::format("its stored slices {} and {} overlap", slice_text(first), slice_text(second)));
  }
  std::iota(order_.begin(), order_.end(), 0);
  if (!tensor.shape.empty()) {
    axis_ = most_divided_axis(boxes_);
    std::ranges::sort(order_, {}, [&](std::size_t slice) { return boxes_[slice][axis_].start; });
    for (const std::size_t slice : order_) {
      const Extent& extent = boxes_[slice][axis_];
      reach_.push_back(std::max(reach_.empty() ? 0 : reach_.back(), extent.start + extent.length));
    }
  }
}

std::vector<std::size_t> SliceMap::covering(const Box& region) const {
  if (region.empty()) {
    return order_;
  }
  std::vector<std::size_t> slices;
  std::vector<Box> touched;
  const Extent& wanted = region[axis_];
  for (auto next = order_.begin() + (std::ranges::upper_bound(reach_, wanted.start) - reach_.begin());
       next != order_.end() && boxes_[*next][axis_].start < wanted.start + wanted.length; ++next) {
    if (std::optional<Box> common = intersect(region, boxes_[*next])) {
      slices.push_back(*next);
      touched.push_back(std::move(*common));
    }
  }
  if (const std::optional<Box> hole = find_hole(region, touched)) {
    throw CorruptError(fmt::format("it is stored in slices, and none of them holds {}", slice_text(*hole)));
  }
  return slices;
}

}  // namespace tensorkeep
