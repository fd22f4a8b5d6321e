#pragma once

#include "tensorkeep/arithmetic.h"
#include "tools/common/tile_scan.h"

namespace tensorkeep {

/// Compares one tile of two tensors, which both hold numbers or both strings.
ValueDifference compare_tile(const Tile& tile, const DiffOptions& options);

/// Adds what was found in later elements.
void merge_difference(ValueDifference& so_far, const ValueDifference& later);

}  // namespace tensorkeep
