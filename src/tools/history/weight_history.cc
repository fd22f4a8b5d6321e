#include "tools/history/weight_history.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "tensor/dtypes.h"
#include "tools/common/pairing.h"
#include "tools/common/tool_input.h"
#include "tools/history/blow_ups.h"
#include "tools/history/weight_sums.h"

namespace tensorkeep {
namespace {

/// One checkpoint, opened to be measured.
struct MeasuredCheckpoint {
  HistoryEntry* entry;
  Reader reader;
  /// In the same order in all checkpoints of a stretch.
  std::vector<const TensorInfo*> weights;
};

/// A NaN counts as larger than any number.
bool moved_further(double squared_change, double than) {
  return std::isnan(squared_change) ? !std::isnan(than) : squared_change > than;
}

/// Measures a series in stretches of checkpoints that have the same weights. Within a stretch each tile is read from
/// one checkpoint after another, so that every byte is read once and only two tiles are held.
class SeriesMeasurer {
 public:
  explicit SeriesMeasurer(const IoOptions& io) : io_(io) {}

  void add(HistoryEntry& entry) {
    std::optional<Description> tensors;
    try {
      tensors.emplace(open_for_tool(entry.path, io_), Description::DamagedGraph::kGoByKeys);
    } catch (const Error& error) {
      warn_of_unreadable(error);
      return;
    }
    std::optional<std::vector<std::size_t>> weights = counterparts_in(*tensors);
    if (!weights) {
      measure_stretch();
      stretch_.clear();
      weights = floating_weights(*tensors);
    }
    MeasuredCheckpoint& added = stretch_.emplace_back(MeasuredCheckpoint{&entry, tensors->reader(), {}});
    names_.clear();
    for (const std::size_t weight : *weights) {
      added.weights.push_back(&tensors->info(weight));
      names_.push_back(tensors->name(weight));
    }
    latest_ = std::move(tensors);
    latest_weights_ = std::move(*weights);
    constexpr std::size_t kMostOpen = 32;
    if (stretch_.size() == kMostOpen) {
      measure_stretch();
    }
  }

  /// Leaves only the last checkpoint in the stretch, for the next to be compared with.
  void measure_stretch() {
    while (!stretch_.empty() && !stretch_.back().entry->statistics) {
      try {
        record(scan());
      } catch (const Error&) {
        if (std::erase_if(stretch_, [&](const MeasuredCheckpoint& one) { return !is_readable(one); }) == 0) {
          throw;
        }
      }
    }
    stretch_.erase(stretch_.begin(), stretch_.end() - (stretch_.empty() ? 0 : 1));
  }

 private:
  void warn_of_unreadable(const Error& error) const {
    warn(io_, fmt::format("{}; it has no statistics", error.what()));
  }

  bool is_readable(const MeasuredCheckpoint& checkpoint) const {
    std::vector<ReadRequest> requests;
    for (const TensorInfo* weight : checkpoint.weights) {
      requests.push_back({weight->name});
    }
    try {
      checkpoint.reader.check(requests);
      return true;
    } catch (const Error& error) {
      warn_of_unreadable(error);
      return false;
    }
  }

  /// The weights of `next` in the order of the stretch; nothing unless they are beyond doubt the same ones.
  std::optional<std::vector<std::size_t>> counterparts_in(const Description& next) const {
    if (!latest_) {
      return std::nullopt;
    }
    const Pairing pairing = pair_tensors(*latest_, next);
    const std::vector<std::size_t> all = floating_weights(next);
    std::vector<std::size_t> weights;
    for (const std::size_t weight : latest_weights_) {
      const std::optional<std::size_t> partner = pairing.b_of_a[weight];
      if (partner && std::ranges::binary_search(all, *partner) &&
          next.info(*partner).shape == latest_->info(weight).shape) {
        weights.push_back(*partner);
      }
    }
    if (pairing.doubts.empty() && weights.size() == latest_weights_.size() && weights.size() == all.size()) {
      return weights;
    }
    warn(io_, fmt::format("{} does not have the same weights as {}, so no change is given for it", next.reader().path(),
                          latest_->reader().path()));
    return std::nullopt;
  }

  /// By checkpoint and then by weight.
  std::vector<std::vector<WeightSums>> scan() const {
    std::vector<Reader> readers;
    for (const MeasuredCheckpoint& checkpoint : stretch_) {
      readers.push_back(checkpoint.reader);
    }
    std::vector<const TensorInfo*> tensors;
    for (std::size_t weight = 0; weight < names_.size(); ++weight) {
      for (const MeasuredCheckpoint& checkpoint : stretch_) {
        tensors.push_back(checkpoint.weights[weight]);
      }
    }
    std::vector sums(stretch_.size(), std::vector<WeightSums>(names_.size()));
    TileScan(readers, tensors, io_)
        .reduce_in_turn(sum_weights, [&](std::size_t checkpoint, std::size_t weight, const WeightSums& found) {
          sums[checkpoint][weight].add(found);
        });
    return sums;
  }

  void record(const std::vector<std::vector<WeightSums>>& sums) {
    for (std::size_t index = 0; index < stretch_.size(); ++index) {
      if (HistoryEntry& entry = *stretch_[index].entry; !entry.statistics) {
        record_one(entry, sums[index], index > 0);
      }
    }
  }

  void record_one(HistoryEntry& entry, std::span<const WeightSums> weights, bool has_change) {
    WeightSums total;
    std::map<std::string_view, WeightSums> layers;
    for (std::size_t weight = 0; weight < weights.size(); ++weight) {
      total.add(weights[weight]);
      layers[layer_of(names_[weight])].add(weights[weight]);
    }
    const auto change_of = [&](const WeightSums& sums) {
      return has_change ? std::optional(std::sqrt(sums.squared_changes)) : std::nullopt;
    };
    WeightStatistics& found =
        entry.statistics.emplace(WeightStatistics{std::sqrt(total.squares), total.non_finite, change_of(total)});
    std::map<std::string, Movement> movements;
    double most = 0;
    for (const auto& [layer, sums] : layers) {
      movements.emplace(layer, Movement{std::sqrt(sums.squares), change_of(sums)});
      if (moved_further(sums.squared_changes, most)) {
        most = sums.squared_changes;
        found.moved_most = layer;
      }
    }
    most = 0;
    for (std::size_t weight = 0; weight < weights.size(); ++weight) {
      if (layer_of(names_[weight]) == found.moved_most && moved_further(weights[weight].squared_changes, most)) {
        most = weights[weight].squared_changes;
        found.moved_most_weight = names_[weight];
      }
    }
    blow_ups_.add(entry, movements);
  }

  const IoOptions& io_;
  std::vector<MeasuredCheckpoint> stretch_;
  /// The checkpoint that was added last, with the positions and names of its weights.
  std::optional<Description> latest_;
  std::vector<std::size_t> latest_weights_;
  std::vector<std::string> names_;
  BlowUpFinder blow_ups_;
};

}  // namespace

std::vector<std::size_t> floating_weights(const Description& checkpoint) {
  std::vector<std::size_t> weights;
  for (std::size_t tensor = 0; tensor < checkpoint.size(); ++tensor) {
    if (checkpoint.is_weight(tensor) && !checkpoint.purpose(tensor).is_counter &&
        traits_of(checkpoint.info(tensor).dtype).kind == NumberKind::kFloat) {
      weights.push_back(tensor);
    }
  }
  return weights;
}

std::string_view layer_of(std::string_view name) {
  const std::size_t end = name.find_last_of("/.");
  return end == 0 ? name : name.substr(0, end);
}

void measure_series(std::span<HistoryEntry* const> series, const IoOptions& io) {
  SeriesMeasurer measurer(io);
  for (HistoryEntry* entry : series) {
    measurer.add(*entry);
  }
  measurer.measure_stretch();
}

}  // namespace tensorkeep
