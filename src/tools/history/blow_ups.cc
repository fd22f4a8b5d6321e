#include "tools/history/blow_ups.h"

#include <algorithm>
#include <cmath>

namespace tensorkeep {
namespace {

/// As multiples of the usual change: what counts as running away, and what as the start of that in hindsight.
constexpr double kRunawayExcess = 10;
constexpr double kRestlessExcess = 3;
/// A change is harmless, however unusual, below this share of the norm.
constexpr double kHarmlessShare = 0.1;
/// A single layer must also grow by this factor, since layers speed up for harmless reasons such as unfreezing.
constexpr double kLayerGrowth = 2;
/// With no usual change to go by, the norm must grow by this factor.
constexpr double kBlindGrowth = 10;

void insert_sorted(std::vector<double>& values, double value) {
  values.insert(std::ranges::upper_bound(values, value), value);
}

}  // namespace

std::optional<double> BlowUpFinder::Track::excess(const Movement& now, double steps) const {
  if (!now.change || changes_.empty()) {
    return std::nullopt;
  }
  const double allowance = std::max(1.0, steps / stretches_[stretches_.size() / 2]);
  return *now.change / (changes_[changes_.size() / 2] * allowance);
}

void BlowUpFinder::Track::add(const Movement& now, double steps, bool is_calm) {
  last_norm_ = now.norm;
  if (is_calm && now.change && std::isfinite(*now.change) && *now.change > 0) {
    insert_sorted(changes_, *now.change);
    insert_sorted(stretches_, steps);
  }
}

bool BlowUpFinder::is_running_away(const Movement& all, const std::map<std::string, Movement>& layers, double steps) {
  if (!all.change) {
    return false;
  }
  const std::optional<double> excess = all_.excess(all, steps);
  if (excess ? *excess > kRunawayExcess && *all.change > kHarmlessShare * all_.last_norm()
             : all_.last_norm() > 0 && all.norm > kBlindGrowth * all_.last_norm()) {
    return true;
  }
  return std::ranges::any_of(layers, [&](const auto& layer) {
    const Track& track = layers_[layer.first];
    return track.excess(layer.second, steps).value_or(0) > kRunawayExcess &&
           layer.second.norm > kLayerGrowth * track.last_norm();
  });
}

void BlowUpFinder::add(HistoryEntry& entry, const std::map<std::string, Movement>& layers) {
  const WeightStatistics& found = entry.statistics.value();
  const Movement all{found.norm, found.change};
  const double steps = last_ != nullptr && entry.step && last_->step
                           ? std::max(1.0, static_cast<double>(*entry.step) - static_cast<double>(*last_->step))
                           : 1;
  const bool runs_away = !std::isfinite(found.norm) || is_running_away(all, layers, steps);
  if (runs_away && !was_running_away_) {
    (restless_since_ != nullptr ? *restless_since_ : entry).statistics.value().blew_up = true;
  }
  const bool is_restless = !runs_away && all_.excess(all, steps).value_or(0) > kRestlessExcess;
  restless_since_ = !is_restless ? nullptr : restless_since_ != nullptr ? restless_since_ : &entry;
  // Weights that have run away may stand still for a while, and that is no recovery.
  was_running_away_ = runs_away || (was_running_away_ && found.norm > kLayerGrowth * calm_norm_);
  calm_norm_ = was_running_away_ ? calm_norm_ : found.norm;
  all_.add(all, steps, !was_running_away_);
  for (const auto& [name, movement] : layers) {
    layers_[name].add(movement, steps, !was_running_away_);
  }
  last_ = &entry;
}

}  // namespace tensorkeep
