#include "tools/history/histograms.h"

#include <algorithm>
#include <cmath>

#include "tensor/cast.h"
#include "tools/common/lanes.h"
#include "tools/common/tile_scan.h"
#include "tools/history/weight_history.h"
#include "tools/inspect/statistics.h"

namespace tensorkeep {
namespace {

using BinCounts = std::array<std::uint64_t, Histogram::kBins>;

BinCounts count_in_bins(const Tile& tile, double least, double greatest) {
  // Halves, since the whole range may be wider than a float64 can say.
  const double half_range = greatest / 2 - least / 2;
  const TensorView& values = tile.values[0];
  std::array<double, lanes::kBlock> block;
  BinCounts counts{};
  for (std::size_t done = 0; done < tile.count; done += block.size()) {
    const std::size_t count = std::min(block.size(), tile.count - done);
    cast_elements(values.dtype, static_cast<const char*>(values.data) + done * element_size(values.dtype),
                  DType::kFloat64, block.data(), count);
    for (const double value : std::span(block).first(count)) {
      if (std::isfinite(value)) {
        const double share = half_range > 0 ? std::clamp((value / 2 - least / 2) / half_range, 0.0, 1.0) : 0.5;
        ++counts[std::min(static_cast<std::size_t>(share * Histogram::kBins), Histogram::kBins - 1)];
      }
    }
  }
  return counts;
}

}  // namespace

std::map<std::string, Histogram> compute_histograms(const Description& checkpoint, const IoOptions& io) {
  std::map<std::string, Histogram> layers;
  std::vector<const TensorInfo*> weights;
  std::vector<Histogram*> layer_for;
  for (const std::size_t weight : floating_weights(checkpoint)) {
    weights.push_back(&checkpoint.info(weight));
    layer_for.push_back(&layers[std::string(layer_of(checkpoint.name(weight)))]);
  }
  const std::vector<std::optional<Statistics>> ranges = compute_statistics(checkpoint.reader(), weights, io);
  for (std::size_t weight = 0; weight < weights.size(); ++weight) {
    const Statistics& found = ranges[weight].value();
    Histogram& layer = *layer_for[weight];
    layer.least = std::fmin(layer.least, found.minimum);
    layer.greatest = std::fmax(layer.greatest, found.maximum);
    layer.non_finite += found.nans + found.infinities;
  }
  TileScan({&checkpoint.reader(), 1}, weights, io)
      .reduce(
          [&](const Tile& tile) {
            return count_in_bins(tile, layer_for[tile.tensor]->least, layer_for[tile.tensor]->greatest);
          },
          [&](std::size_t weight, const BinCounts& counts) {
            BinCounts& total = layer_for[weight]->counts;
            std::ranges::transform(total, counts, total.begin(), std::plus<>());
          });
  return layers;
}

}  // namespace tensorkeep
