#include "formats/common/stored_array.h"

#include <algorithm>

#include "core/memory.h"
#include "storage/files.h"
#include "tensor/allocation.h"
#include "tensor/copy.h"

namespace tensorkeep {
namespace {

/// Gathers boxes of a strided tensor in bounded memory, without reading much that is not wanted.
struct StridedGather {
  std::uint64_t offset;
  Strides strides;
  bool big_endian;

  void operator()(const ReadableFile& file, const Box& box, const MutableTensorView& out) const {
    Scratch scratch;
    gather(file, box, out, scratch);
  }

  /// Halves the box along the axis that spreads it most, until one request can fetch it.
  void gather(const ReadableFile& file, const Box& box, const MutableTensorView& out, Scratch& scratch) const {
    constexpr std::uint64_t kLargestRequest = std::uint64_t{4} << 20U;
    constexpr std::uint64_t kWorthSplitting = std::uint64_t{16} << 10U;
    constexpr std::uint64_t kToleratedWaste = 4;
    const std::uint64_t size = element_size(out.dtype);
    std::uint64_t start = offset;
    std::uint64_t span = size;
    std::size_t coarsest = box.size();
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      start += box[axis].start * strides[axis];
      span += (box[axis].length - 1) * strides[axis];
      if (box[axis].length > 1 && (coarsest == box.size() || strides[axis] > strides[coarsest])) {
        coarsest = axis;
      }
    }
    if (span <= kWorthSplitting || (span <= kLargestRequest && span / kToleratedWaste <= volume(box) * size)) {
      const std::span<char> bytes = scratch.take(span).first(span);
      read_exactly(file, start, bytes);
      copy_elements({out.dtype, out.shape, bytes.data(), strides, big_endian}, out);
      return;
    }
    Box half = box;
    half[coarsest].length /= 2;
    gather(file, half, subview(out, relative_to(half, box)), scratch);
    half[coarsest].start += half[coarsest].length;
    half[coarsest].length = box[coarsest].length - half[coarsest].length;
    gather(file, half, subview(out, relative_to(half, box)), scratch);
  }
};

}  // namespace

void place_strided(StoredArray& array, std::uint64_t offset, const Strides& strides) {
  const Shape& shape = array.info.shape;
  if (byte_size(array.info.dtype, shape) == 0) {
    return;
  }
  const Strides dense = dense_strides(array.info.dtype, shape);
  auto span = static_cast<std::int64_t>(element_size(array.info.dtype));
  bool is_row_major = true;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t reach = 0;
    if (strides[axis] < 0 || __builtin_mul_overflow(shape[axis] - 1, strides[axis], &reach) ||
        __builtin_add_overflow(span, reach, &span)) {
      throw CorruptError("its strides are impossible");
    }
    is_row_major = is_row_major && (shape[axis] == 1 || strides[axis] == dense[axis]);
  }
  array.piece.offset = offset;
  array.piece.size = span;
  if (!is_row_major) {
    array.decode = strided_decoder(offset, strides, array.big_endian);
  }
}

BoxDecoder strided_decoder(std::uint64_t offset, Strides strides, bool big_endian) {
  return StridedGather{offset, std::move(strides), big_endian};
}

Strides column_major_strides(DType dtype, const Shape& shape) {
  Strides strides = dense_strides(dtype, Shape(shape.rbegin(), shape.rend()));
  std::ranges::reverse(strides);
  return strides;
}

BoxDecoder decoder_of_runs(Shape shape, RunDecoder decode, bool column_major) {
  return [shape = std::move(shape), decode = std::move(decode), column_major](const ReadableFile& file, const Box& box,
                                                                              const MutableTensorView& out) {
    const std::int64_t first = column_major ? 0 : first_position(box, shape);
    const std::int64_t count = (column_major ? element_count(shape) : end_position(box, shape)) - first;
    if (!column_major && count == volume(box) && is_dense(out)) {
      decode(file, first, count, out.data);
      return;
    }
    Tensor run = allocate_tensor(out.dtype, {count});
    decode(file, first, count, run.data());
    if (column_major) {
      copy_elements(subview(TensorView{out.dtype, shape, run.data(), column_major_strides(out.dtype, shape)}, box),
                    out);
    } else {
      copy_elements({out.dtype, out.shape, run.data(), dense_strides(out.dtype, shape)}, out);
    }
  };
}

RunDecoder padded_strings(std::uint64_t offset, std::uint64_t width) {
  return [=](const ReadableFile& file, std::int64_t first, std::int64_t count, void* out) {
    const std::string bytes = read_range(file, offset + first * width, count * width);
    for (std::int64_t index = 0; index < count; ++index) {
      const std::string_view padded = std::string_view(bytes).substr(index * width, width);
      static_cast<std::string*>(out)[index] = padded.substr(0, padded.find_last_not_of('\0') + 1);
    }
  };
}

StoredArray array_of_values(std::string name, std::uint32_t member, Tensor values) {
  StoredArray array{{std::move(name), values.dtype(), values.shape()}, {member}};
  array.decode = [values = std::move(values)](const ReadableFile&, const Box& box, const MutableTensorView& out) {
    copy_elements(subview(values.view(), box), out);
  };
  return array;
}

}  // namespace tensorkeep
