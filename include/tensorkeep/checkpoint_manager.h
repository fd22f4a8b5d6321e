#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/checkpoint.h"

namespace tensorkeep::train {

struct ManagerOptions {
  /// How many of the newest checkpoints stay; at least 1. Nothing keeps them all.
  std::optional<std::size_t> max_to_keep{};

  /// A checkpoint that is due for deletion stays for good, unlisted, if it was saved at least this long after the last
  /// such one. 0 spares none.
  double keep_checkpoint_every_n_hours = 0;

  /// How many of the checkpoints with the best metric stay as well. Of equals the older is better; NaN never is.
  std::size_t keep_best = 0;
  bool higher_is_better = false;

  /// Checkpoints are called this, a dash and a number.
  std::string checkpoint_name = "ckpt";

  /// If set, `save` does nothing until `step_counter`, which it then needs, has grown by this much.
  std::optional<std::int64_t> checkpoint_interval{};
  std::function<std::int64_t()> step_counter{};

  /// Called by `restore_or_initialize` if there is no checkpoint.
  std::function<void()> init_fn{};

  /// How to save. Its IoOptions and its group serve everything else too. With a group, every call that is not const
  /// is made by all ranks, construction included; rank 0 looks after the folder, and a failure is thrown on all.
  CheckpointOptions save{};

  /// Write only what has changed, and reuse the data files of an earlier checkpoint for the rest. Each checkpoint is
  /// still whole, and the newest two share no file. It excludes `shards` and `shard_of` in `save`.
  bool incremental = false;
};

struct ManagerSaveOptions {
  /// The default is the save counter, moved past the numbers in the folder.
  std::optional<std::int64_t> checkpoint_number{};
  /// False saves even if the interval has not passed, unless the step is that of the last save.
  bool check_interval = true;
  /// What ManagerOptions::keep_best, which it needs, ranks by. A checkpoint without one is never among the best.
  std::optional<double> metric{};
  bool pin = false;
  /// If not empty, it replaces CheckpointOptions::metadata for this save.
  std::string metadata{};
};

/// Keeps a folder of numbered checkpoints, as `tf.train.CheckpointManager` does. The two can resume each other's
/// folders. One thread at a time may use it, but any may call its const methods. Destroying it waits for a background
/// save.
class CheckpointManager {
 public:
  /// Takes charge of what the state file lists, and changes nothing in storage until it saves. If the state file is
  /// missing or damaged beside checkpoints of its name, it warns and goes by the folder.
  CheckpointManager(Checkpoint checkpoint, std::string directory, ManagerOptions options = {});
  ~CheckpointManager();
  CheckpointManager(CheckpointManager&&) noexcept;
  CheckpointManager& operator=(CheckpointManager&&) noexcept;

  /// Writes a checkpoint, records it in the state file, and only then deletes the surplus. Returns its prefix, or
  /// nothing if the interval has not passed. A failed save uses up neither its number nor its interval.
  std::optional<std::string> save(const ManagerSaveOptions& options = {});

  /// Restores the newest whole checkpoint and returns its prefix. Each one is verified before any of it is assigned;
  /// a damaged one is skipped with a warning, and stays on disk. If there are none it calls `init_fn` and returns
  /// nothing. If there are some but none is whole, it throws CorruptError, or NotFoundError if all are gone.
  /// Throws MismatchError if no value matches, and warns of values that get nothing. The next save warns of unused
  /// ones.
  std::optional<std::string> restore_or_initialize();

  /// Likewise, with options. Their IoOptions are not used: the manager has its own.
  std::optional<std::string> restore_or_initialize(const CheckpointReadOptions& options);

  /// Of the last `restore_or_initialize` that found a checkpoint.
  const std::optional<RestoreStatus>& restore_status() const;

  /// Waits for a background save, and throws if it failed.
  void wait();

  /// Keeps one of this manager's checkpoints from being deleted by a manager or a Saver, and from being overwritten by
  /// a manager or a Checkpoint, across restarts too. Throws NotFoundError if it has none of that name.
  void pin(const std::string& prefix);

  /// The next save deletes the checkpoint if nothing else keeps it.
  void unpin(const std::string& prefix);

  /// These four change only once a save has finished.
  std::optional<std::string> latest_checkpoint() const;
  /// Oldest first. The best and the pinned are among them; those spared for good are not.
  std::vector<std::string> checkpoints() const;
  /// Best first.
  std::vector<std::string> best_checkpoints() const;
  std::vector<std::string> pinned_checkpoints() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct WatchOptions {
  /// `progress` is called while waiting, and may throw to cancel.
  IoOptions io{};
  /// The least time from one result to the next.
  std::chrono::duration<double> min_interval{0};
  /// How long to wait for a new checkpoint. Nothing waits for ever.
  std::optional<std::chrono::duration<double>> timeout{};
  /// Asked at each timeout whether to stop. Null stops.
  std::function<bool()> timeout_fn{};
};

/// Follows a folder that another process saves to, as `tf.train.checkpoints_iterator` does.
class CheckpointWatcher {
 public:
  explicit CheckpointWatcher(std::string directory, WatchOptions options = {});

  /// The latest checkpoint as soon as it is not the one last returned, looking once a second; nothing after a timeout.
  /// Saves in between are skipped, and a rewrite under the same name is not seen.
  std::optional<std::string> next();

 private:
  std::optional<std::string> look();

  std::string directory_;
  WatchOptions options_;
  std::optional<std::string> last_;
  std::chrono::steady_clock::time_point last_time_;
  std::string last_warning_;
};

}  // namespace tensorkeep::train
