#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

/// A save whose data is in place.
struct FinishedSave {
  /// What opens it.
  std::string path;
  /// The base name that it has without its step: "ckpt" for `run/ckpt-7`.
  std::string series;
  StateFileOptions state_file{};
  /// As in RemoveOptions.
  std::string meta_graph_suffix{};
  /// Asked about each older checkpoint. Null makes all of them ordinary.
  std::function<Standing(const std::string& path)> standing{};
};

/// Whether the checkpoint at `path` is called `series`, or that, a dash and a step.
bool is_of_series(const std::string& path, std::string_view series);

/// The step of a checkpoint that is called `series`, a dash and a step.
std::optional<std::int64_t> step_in_series(const std::string& path, std::string_view series);

/// Removes what dead saves of the series left in the folder, since one that died at some step is seldom tried again
/// under that name. Retention::record does this. A failure is a warning.
void clear_dead_saves_of_series(const FinishedSave& save);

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

  /// Makes `save` the newest, replaces the state file beside it, and only then deletes the surplus, which it returns.
  /// Checkpoints of other series in that folder stay in the state file and are otherwise ignored.
  /// After a throw the list is as it was and nothing is deleted. A deletion that fails is a warning.
  std::vector<std::string> record(const FinishedSave& save);

 private:
  /// Applies the sparing rule to a checkpoint that is leaving, and moves `mark` if it is spared.
  bool spare(double time, double& mark) const;

  RetentionRules rules_;
  std::vector<KeptCheckpoint> kept_;
  /// The deadline, or the time of the last spared save.
  double mark_;
};

}  // namespace tensorkeep::train
