#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tensor/box.h"
#include "tensorkeep/reader.h"

namespace tensorkeep {

/// The stored slices of one tensor, known not to overlap, and arranged so that those of a region are found quickly.
class SliceMap {
 public:
  /// Throws CorruptError if two slices overlap.
  explicit SliceMap(const TensorInfo& tensor);

  /// Of `tensor.slices[slice]`.
  const Box& box(std::size_t slice) const { return boxes_[slice]; }
  const Shape& shape(std::size_t slice) const { return shapes_[slice]; }

  /// The slices that `region` touches. Throws a CorruptError that names a hole if they do not cover it.
  std::vector<std::size_t> covering(const Box& region) const;

 private:
  std::vector<Box> boxes_;
  std::vector<Shape> shapes_;
  /// The axis with the most distinct starts, the slices in the order of those starts, and the furthest end so far.
  std::size_t axis_ = 0;
  std::vector<std::size_t> order_;
  std::vector<std::int64_t> reach_;
};

}  // namespace tensorkeep
