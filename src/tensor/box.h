#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tensorkeep/dtype.h"
#include "tensorkeep/slice.h"

namespace tensorkeep {

/// A Slice with an explicit start and length on every axis.
using Box = Slice;

/// Elements × element size. Throws InvalidArgumentError for a negative size or an overflow, and UnsupportedError for a
/// rank past the limit.
std::uint64_t byte_size(DType dtype, const Shape& shape);

Box whole_box(const Shape& shape);

/// Spells `slice` out. Throws InvalidArgumentError if it has another rank than `shape` or reaches outside it.
Box resolve(const Slice& slice, const Shape& shape);

Shape shape_of(const Box& box);

/// The number of elements in a box that lies within a valid shape.
std::int64_t volume(const Box& box);

/// Whether `box`, which lies within `shape`, is all of it.
bool covers(const Box& box, const Shape& shape);

/// The elements in both boxes, or nothing if they share none.
std::optional<Box> intersect(const Box& a, const Box& b);

/// `box` with its indices counted from the corner of `origin`.
Box relative_to(Box box, const Box& origin);

/// The inverse of relative_to.
Box offset_by(Box box, const Box& origin);

/// The positions of two boxes that share an element, if any do. Takes about n log n for grids and splits.
std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const Box> boxes);

/// A part of `region` that none of the disjoint `boxes` touches, or nothing if they cover it.
std::optional<Box> find_hole(const Box& region, std::span<const Box> boxes);

/// The row-major position of the first element of `box` in a tensor of `shape`.
std::int64_t first_position(const Box& box, const Shape& shape);

/// One past the row-major position of the last element of the non-empty `box`.
std::int64_t end_position(const Box& box, const Shape& shape);

/// The row-major positions [first, first + count) as a few boxes, in order, each of them one unbroken run.
std::vector<Box> boxes_of_run(const Shape& shape, std::int64_t first, std::int64_t count);

/// Cuts a tensor into boxes of at most `max_elements` (at least one) that follow each other in row-major order, each of
/// them one unbroken run. This is how a tensor of any size is streamed. A tensor with no elements has no tiles.
class Tiling {
 public:
  Tiling(Shape shape, std::int64_t max_elements);

  std::int64_t size() const { return size_; }
  Box operator[](std::int64_t index) const;

 private:
  Shape shape_;
  /// Tiles take one index of each axis before this one, `step_` of this one, and all of those after it.
  std::size_t axis_ = 0;
  std::int64_t step_ = 1;
  std::int64_t tiles_along_axis_ = 1;
  std::int64_t size_ = 0;
};

}  // namespace tensorkeep
