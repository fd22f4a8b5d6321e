#pragma once

#include <string_view>

#include "tensor/box.h"

namespace tensorkeep {

/// A box of a tensor, and the shape that it has once the axes given by a single index are dropped.
struct IndexedPart {
  Box box;
  Shape shape;
};

/// Reads a part of a tensor as people type it: in NumPy's notation ("0:4,:", "-1", "[..., 2]"), where ranges are
/// clipped to the shape and have no step, or as a `shape_and_slice` string. The empty text is all of it. Throws
/// InvalidArgumentError, and MismatchError for a `shape_and_slice` of another shape.
IndexedPart parse_index(std::string_view text, const Shape& shape);

}  // namespace tensorkeep
