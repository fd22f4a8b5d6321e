#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tensorkeep/tensor.h"

/// Which views share memory. A view that may do so sometimes does not, but one that may not never does.
namespace tensorkeep {

/// Whether two of its own elements may lie in the same place, as after a broadcast.
bool may_overlap_itself(const MutableTensorView& view);

/// The positions of the views that may share memory, in rising order within each group. A view that may only overlap
/// itself is a group of one. The blocks of a grid, such as the columns of a matrix, are told apart. It takes about
/// n log n.
std::vector<std::vector<std::size_t>> find_sharing_groups(std::span<const MutableTensorView> views);

/// Whether any element of `view` has one of the `size` bytes at `address`. It visits every element.
bool touches(const MutableTensorView& view, const void* address, std::size_t size);

/// The element at the row-major `position`.
const char* address_of_element(const MutableTensorView& view, std::int64_t position);

}  // namespace tensorkeep
