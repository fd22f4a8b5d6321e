#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "series/series_save.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep::train {

/// The two meanings that TensorFlow gives to `keep_checkpoint_every_n_hours`.
enum class SparingRule {
  /// The Saver's: a deadline starts N hours after construction. A checkpoint saved later than it is spared, and the
  /// deadline moves on in steps of N hours until it is past that save.
  kPastDeadline,
  /// The manager's: a checkpoint saved at least N hours after the last spared one is spared. The state file records the
  /// times, so that the rule carries on after a restart.
  kSinceLastSpared,
};

struct RetentionRules {
  /// At least 1. Nothing keeps and lists everything.
  std::optional<std::size_t> max_to_keep{};
  /// Nothing spares none, and 0 spares all. A spared checkpoint leaves the list but stays on disk for good.
  std::optional<double> spare_every_hours{};
  SparingRule sparing = SparingRule::kSinceLastSpared;
  /// Unix seconds. Null is the system's clock.
  std::function<double()> clock{};
};

struct KeptCheckpoint {
  std::string path;
  /// When it was saved, in Unix seconds.
  double time = 0;
};

/// What the owner knows about a listed checkpoint beyond its age.
enum class Standing {
  kOrdinary,
  /// It stays, and stays listed, even once it is no longer among the newest `max_to_keep`.
  kProtected,
  /// It is not counted as one of those kept. It leaves the list, and its files stay for salvage.
  kDamaged,
};

/// Asked about each older checkpoint. Null makes all of them ordinary.
using StandingOf = std::function<Standing(const std::string& path)>;

/// Decides which checkpoints stay, keeps the state file in step, and deletes the rest. It never deletes the newest, nor
/// outside the newest one's folder. One thread at a time may use it.
class Retention {
 public:
  /// Throws InvalidArgumentError for a count of 0 or negative hours.
  explicit Retention(RetentionRules rules);

  /// Oldest first.
  const std::vector<KeptCheckpoint>& kept() const { return kept_; }

  /// Replaces the list. Of two spellings of one checkpoint, the later one counts from the next save on.
  void set_kept(std::vector<KeptCheckpoint> kept) { kept_ = std::move(kept); }

  /// Takes charge of the checkpoints in `state`, as get_checkpoint_state gave it, that exist, lie in `folder` and are
  /// of `series`. They go before any that it already has, in listed order but with the state's newest last, and are
  /// dated by their files if the state has no times. Changes nothing in storage.
  void adopt(const CheckpointState& state, const std::string& folder, std::string_view series, const IoOptions& io);

  /// Makes the checkpoint that `save` has put at `path` the newest, replaces the state file beside it, and only then
  /// deletes the surplus. Checkpoints of other series in that folder stay in the state file and are otherwise ignored.
  /// After a throw the list is as it was and nothing is deleted. A deletion that fails is a warning.
  void record(SeriesSave& save, const std::string& path, const StandingOf& standing = nullptr);

 private:
  /// Applies the sparing rule to a checkpoint that is leaving, and moves `mark` if it is spared.
  bool spare(double time, double& mark) const;

  RetentionRules rules_;
  std::vector<KeptCheckpoint> kept_;
  /// The deadline, or the time of the last spared save.
  double mark_;
};

}  // namespace tensorkeep::train
