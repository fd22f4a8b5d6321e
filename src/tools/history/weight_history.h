#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/history.h"
#include "tools/common/description.h"

namespace tensorkeep {

/// The tensors that WeightStatistics are about.
std::vector<std::size_t> floating_weights(const Description& checkpoint);

/// A readable name without its last step: "encoder/dense" for "encoder/dense/kernel", and "model/0" for
/// "model/0.weight".
std::string_view layer_of(std::string_view name);

/// Fills in the statistics of the checkpoints of one series, which come oldest first. One that cannot be read gets a
/// warning instead, and the next is compared with the one before it.
void measure_series(std::span<HistoryEntry* const> series, const IoOptions& io);

}  // namespace tensorkeep
