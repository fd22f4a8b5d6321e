#include "engine/read/piece_read.h"

#include <algorithm>

#include "tensor/copy.h"

namespace tensorkeep {
namespace {

bool wants_one_run(const PieceRead& read) {
  return read.region.empty() || read.end() - read.first() == volume(read.region);
}

}  // namespace

std::int64_t PieceRead::wanted_among(std::int64_t from, std::int64_t count) const {
  if (wants_one_run(*this)) {
    return std::max<std::int64_t>(std::min(from + count, end()) - std::max(from, first()), 0);
  }
  std::int64_t wanted = 0;
  for (const Box& box : boxes_of_run(*shape, from, count)) {
    if (const std::optional<Box> common = intersect(box, region)) {
      wanted += volume(*common);
    }
  }
  return wanted;
}

void* PieceRead::place_of(std::int64_t from, std::int64_t count) const {
  if (out == nullptr || !out_strides.empty() || !wants_one_run(*this) || wanted_among(from, count) != count) {
    return nullptr;
  }
  return static_cast<char*>(out) + (from - first()) * element_size(tensor->dtype);
}

void PieceRead::deliver(std::int64_t from, std::int64_t count, const void* elements, bool byte_swapped) const {
  if (out == nullptr) {
    return;
  }
  const Box wanted = resolve(region, *shape);
  const MutableTensorView target{tensor->dtype, shape_of(wanted), out, out_strides};
  const auto* next = static_cast<const char*>(elements);
  for (const Box& box : boxes_of_run(*shape, from, count)) {
    if (const std::optional<Box> common = intersect(box, wanted)) {
      copy_elements(
          subview(TensorView{tensor->dtype, shape_of(box), next, {}, byte_swapped}, relative_to(*common, box)),
          subview(target, relative_to(*common, wanted)));
    }
    next += volume(box) * element_size(tensor->dtype);
  }
}

std::uint64_t PieceRead::bytes_of(std::int64_t count) const {
  if (!holds_strings(tensor->dtype)) {
    return count * element_size(tensor->dtype);
  }
  return count == 0 ? 0 : tensor->bytes / element_count(tensor->shape) * count;
}

}  // namespace tensorkeep
