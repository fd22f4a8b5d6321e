#pragma once

#include <cstdint>
#include <vector>

#include "tensor/box.h"

/// Random choices within a RapidCheck property, which shrinks them when it fails.
namespace tensorkeep::test {

/// Both ends included.
std::int64_t any_between(std::int64_t least, std::int64_t most);

DType any_dtype();

/// Of rank 0 to 3, with sizes from 1 to `longest`.
Shape any_shape(std::int64_t longest);

/// Never empty.
Box any_box(const Shape& shape);

/// Disjoint boxes that cover `box`, cut unevenly along any axes.
std::vector<Box> any_partition(const Box& box);

}  // namespace tensorkeep::test
