#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/history.h"

namespace tensorkeep {

/// How large some weights are at one checkpoint, and how far they have moved since the one before.
struct Movement {
  double norm = 0;
  std::optional<double> change{};
};

/// Finds where training blew up, given the checkpoints of one series in order.
///
/// Weights grow for many steps before one overflows, so a checkpoint can be ruined and still finite. What shows it is a
/// change far beyond the usual one. The usual change is the median of the calm ones so far.
class BlowUpFinder {
 public:
  /// `entry` has its statistics, and must outlive this object. This may set `blew_up` in it or in an earlier one.
  void add(HistoryEntry& entry, const std::map<std::string, Movement>& layers);

 private:
  /// The history of all weights, or of one layer.
  class Track {
   public:
    /// How many times the usual change `now` is, allowing for a longer stretch of steps; nothing if none is usual yet.
    std::optional<double> excess(const Movement& now, double steps) const;
    double last_norm() const { return last_norm_; }
    void add(const Movement& now, double steps, bool is_calm);

   private:
    double last_norm_ = 0;
    /// Both are sorted.
    std::vector<double> changes_;
    std::vector<double> stretches_;
  };

  bool is_running_away(const Movement& all, const std::map<std::string, Movement>& layers, double steps);

  Track all_;
  std::map<std::string, Track> layers_;
  const HistoryEntry* last_ = nullptr;
  /// The first of the checkpoints up to the last that all moved well more than is usual, or null.
  HistoryEntry* restless_since_ = nullptr;
  bool was_running_away_ = false;
  /// The norm at the last checkpoint that was not running away.
  double calm_norm_ = 0;
};

}  // namespace tensorkeep
