#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <string>

#include "tools/common/description.h"

namespace tensorkeep {

/// How the finite values of one layer are spread, in bins of equal width from the least of them to the greatest.
struct Histogram {
  static constexpr std::size_t kBins = 40;

  /// The least is above the greatest if there are none.
  double least = std::numeric_limits<double>::infinity();
  double greatest = -std::numeric_limits<double>::infinity();
  std::array<std::uint64_t, kBins> counts{};
  std::uint64_t non_finite = 0;
};

/// By layer. It reads the floating weights twice: for their range, and then to count them.
std::map<std::string, Histogram> compute_histograms(const Description& checkpoint, const IoOptions& io);

}  // namespace tensorkeep
