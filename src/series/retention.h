#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

/// Which checkpoints of a series stay. Nothing here touches storage.
namespace tensorkeep::train {

/// The two meanings that TensorFlow gives to `keep_checkpoint_every_n_hours`. A preserved checkpoint leaves the list,
/// but stays on disk for good.
enum class PreservingRule {
  /// The Saver's: time is cut into periods of N hours, and the first checkpoint that is saved in each new one is
  /// preserved.
  kFirstOfPeriod,
  /// The manager's: a checkpoint saved at least N hours after the last preserved one is preserved.
  kSinceLastPreserved,
};

struct RetentionRules {
  /// At least 1. Nothing keeps and lists everything.
  std::optional<std::size_t> max_to_keep{};
  /// Nothing preserves none, and 0 preserves all.
  std::optional<double> preserve_every_hours{};
  PreservingRule preserving = PreservingRule::kSinceLastPreserved;
  /// Whether the state file gets the times, so that the rule carries on after a restart.
  bool records_times = true;
  /// Unix seconds. Null is the system's clock.
  std::function<double()> clock{};
};

/// What is known about a listed checkpoint beyond its age.
enum class RetentionClass {
  kOrdinary,
  /// It stays, and stays listed, even once it is no longer among the newest `max_to_keep`.
  kProtected,
  /// It has lost a file, and so must not push a whole one out. It is deleted only if it would have been anyway.
  kIncomplete,
  /// It is not counted as one of those kept. It leaves the list, and its files stay for salvage.
  kDamaged,
};

struct KeptCheckpoint {
  std::string path;
  /// When it was saved, in Unix seconds.
  double time = 0;
  RetentionClass kind = RetentionClass::kOrdinary;
};

/// What a Saver or a manager remembers from one save to the next.
struct Retention {
  /// Throws InvalidArgumentError for a count of 0 or negative hours.
  explicit Retention(RetentionRules given);

  RetentionRules rules;
  /// Oldest first.
  std::vector<KeptCheckpoint> kept;
  /// The time of the last preserved save, or the start of the current period.
  double last_preserved = 0;
};

struct RetentionPlan {
  std::vector<KeptCheckpoint> kept;
  double last_preserved = 0;
  /// Those to delete, oldest first.
  std::vector<std::string> surplus;
};

/// `entries` are oldest first. The last is the one just saved, which always stays.
RetentionPlan plan_retention(const RetentionRules& rules, std::span<const KeptCheckpoint> entries,
                             double last_preserved);

}  // namespace tensorkeep::train
