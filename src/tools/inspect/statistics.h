#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tensorkeep/listing.h"

namespace tensorkeep {

/// The statistics of each of `tensors`, streamed from `reader`; nothing for those that hold no numbers.
std::vector<std::optional<Statistics>> compute_statistics(const Reader& reader,
                                                          std::span<const TensorInfo* const> tensors,
                                                          const IoOptions& io);

}  // namespace tensorkeep
