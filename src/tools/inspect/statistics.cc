#include "tools/inspect/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <limits>

#include "tensor/cast.h"
#include "tensor/dtypes.h"
#include "tools/common/lanes.h"
#include "tools/common/tile_scan.h"

namespace tensorkeep {
namespace {

/// Statistics in a form that can be merged without losing precision.
struct Moments {
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  std::uint64_t zeros = 0;
  std::uint64_t finite = 0;
  double minimum = std::numeric_limits<double>::infinity();
  double maximum = -std::numeric_limits<double>::infinity();
  double mean = 0;
  /// Its square is not kept, since that can lie beyond the range of a float64.
  double deviation = 0;

  void merge(const Moments& other) {
    nans += other.nans;
    infinities += other.infinities;
    if (other.finite == 0) {
      return;
    }
    const auto before = static_cast<double>(finite);
    finite += other.finite;
    const double rest = before / static_cast<double>(finite);
    const double share = static_cast<double>(other.finite) / static_cast<double>(finite);
    const double half_shift = other.mean / 2 - mean / 2;
    zeros += other.zeros;
    minimum = std::min(minimum, other.minimum);
    maximum = std::max(maximum, other.maximum);
    mean = before == 0 ? other.mean : mean + half_shift * share + half_shift * share;
    deviation = std::hypot(deviation * std::sqrt(rest), other.deviation * std::sqrt(share),
                           half_shift * (2 * std::sqrt(rest * share)));
  }

  Statistics finish() const {
    const double none = std::numeric_limits<double>::quiet_NaN();
    return finite == 0 ? Statistics{nans, infinities, zeros, none, none, none, none}
                       : Statistics{nans, infinities, zeros, minimum, maximum, mean, deviation};
  }
};

/// Of a number of values that is a multiple of the vector width. If any is not finite, neither is the mean.
Moments vector_moments(std::span<const double> values) {
  return lanes::run([values] {
    lanes::Doubles value;
    lanes::load(value, values.data());
    lanes::Doubles least = value;
    lanes::Doubles most = value;
    lanes::Doubles total{};
    lanes::Flags zeros{};
    for (std::size_t index = 0; index < values.size(); index += lanes::kWidth) {
      lanes::load(value, &values[index]);
      least = value < least ? value : least;
      most = value > most ? value : most;
      total += value;
      zeros -= value == 0;
    }
    const double mean = lanes::sum(total) / static_cast<double>(values.size());
    lanes::Doubles spread{};
    for (std::size_t index = 0; index < values.size(); index += lanes::kWidth) {
      lanes::load(value, &values[index]);
      spread += (value - mean) * (value - mean);
    }
    return Moments{.zeros = static_cast<std::uint64_t>(lanes::sum(zeros)),
                   .finite = values.size(),
                   .minimum = std::min({least[0], least[1], least[2], least[3]}),
                   .maximum = std::max({most[0], most[1], most[2], most[3]}),
                   .mean = mean,
                   .deviation = std::sqrt(lanes::sum(spread) / static_cast<double>(values.size()))};
  });
}

Moments moments_of_one(double value) {
  if (std::isfinite(value)) {
    return {.zeros = value == 0 ? 1U : 0U, .finite = 1, .minimum = value, .maximum = value, .mean = value};
  }
  return std::isnan(value) ? Moments{.nans = 1} : Moments{.infinities = 1};
}

Moments block_moments(std::span<const double> values) {
  std::size_t done = values.size() / lanes::kWidth * lanes::kWidth;
  Moments moments = done == 0 ? Moments() : vector_moments(values.first(done));
  // Squares are exact enough only in the middle of the range, and beyond it values are taken one at a time.
  constexpr double kSmallestDeviation = 1e-140;
  const bool has_vanished = moments.deviation < kSmallestDeviation && moments.minimum < moments.maximum;
  if (!std::isfinite(moments.mean) || !std::isfinite(moments.deviation) || has_vanished) {
    moments = {};
    done = 0;
  }
  for (const double value : values.subspan(done)) {
    moments.merge(moments_of_one(value));
  }
  return moments;
}

void widen_for_statistics(DType dtype, const char* elements, std::span<double> out) {
  if (traits_of(dtype).kind != NumberKind::kComplex) {
    cast_elements(dtype, elements, DType::kFloat64, out.data(), out.size());
    return;
  }
  std::array<std::complex<double>, lanes::kBlock> wide;
  cast_elements(dtype, elements, DType::kComplex128, wide.data(), out.size());
  std::transform(wide.begin(), wide.begin() + out.size(), out.begin(), [](std::complex<double> value) {
    return std::isnan(value.real()) || std::isnan(value.imag()) ? std::nan("") : std::abs(value);
  });
}

Moments tile_moments(const Tile& tile) {
  const TensorView& values = tile.values[0];
  std::array<double, lanes::kBlock> buffer;
  Moments moments;
  for (std::size_t done = 0; done < tile.count; done += lanes::kBlock) {
    const std::span<double> block(buffer.data(), std::min(lanes::kBlock, tile.count - done));
    widen_for_statistics(values.dtype, static_cast<const char*>(values.data) + done * element_size(values.dtype),
                         block);
    moments.merge(block_moments(block));
  }
  return moments;
}

}  // namespace

std::vector<std::optional<Statistics>> compute_statistics(const Reader& reader,
                                                          std::span<const TensorInfo* const> tensors,
                                                          const IoOptions& io) {
  std::vector<const TensorInfo*> numeric;
  std::vector<std::size_t> positions;
  for (std::size_t position = 0; position < tensors.size(); ++position) {
    if (is_numeric(tensors[position]->dtype)) {
      numeric.push_back(tensors[position]);
      positions.push_back(position);
    }
  }
  std::vector<std::optional<Statistics>> results(tensors.size());
  Moments so_far;
  TileScan({&reader, 1}, numeric, io).reduce(tile_moments, [&](std::size_t tensor, const Moments& moments) {
    std::optional<Statistics>& result = results[positions[tensor]];
    if (!result) {
      so_far = {};
    }
    so_far.merge(moments);
    result = so_far.finish();
  });
  return results;
}

}  // namespace tensorkeep
