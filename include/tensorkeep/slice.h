#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorkeep {

/// The size of each axis, outermost first. A scalar has none.
using Shape = std::vector<std::int64_t>;

/// The product of the sizes. Throws InvalidArgumentError if one is negative or the product overflows.
std::int64_t element_count(const Shape& shape);

/// A run of indices along one axis. The default is the whole axis.
struct Extent {
  static constexpr std::int64_t kWholeAxis = -1;

  std::int64_t start = 0;
  std::int64_t length = kWholeAxis;

  friend auto operator<=>(const Extent&, const Extent&) = default;
};

/// A box within a tensor: one extent per axis, or none at all for the whole tensor.
using Slice = std::vector<Extent>;

/// A slice together with the shape of the tensor that it is cut from. With no extents it means "all of it".
struct ShapeAndSlice {
  Shape shape;
  Slice slice;

  /// Parses TensorFlow's `shape_and_slice` notation: "4 6 1,2:-" is rows 1 and 2 of a 4×6 tensor, "" is any tensor
  /// whole. Throws InvalidArgumentError if the text is malformed or the slice does not lie within the shape.
  static ShapeAndSlice parse(std::string_view text);

  /// The inverse of parse.
  std::string to_string() const;

  friend bool operator==(const ShapeAndSlice&, const ShapeAndSlice&) = default;
};

}  // namespace tensorkeep
