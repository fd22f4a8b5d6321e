#pragma once

#include <cstdint>

#include "tools/common/tile_scan.h"

namespace tensorkeep {

/// What the norms of some weights and of their change are made from.
struct WeightSums {
  double squares = 0;
  double squared_changes = 0;
  std::uint64_t non_finite = 0;

  void add(const WeightSums& other) {
    squares += other.squares;
    squared_changes += other.squared_changes;
    non_finite += other.non_finite;
  }
};

/// For a tile of floating values as TileScan::reduce_in_turn gives it: those of before, and then those to measure.
WeightSums sum_weights(const Tile& tile);

}  // namespace tensorkeep
