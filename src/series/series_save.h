#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/state_file.h"

namespace tensorkeep::train {

/// Whether the checkpoint at `path` is called `series`, or that, a dash and a step.
bool is_of_series(const std::string& path, std::string_view series);

/// The step of a checkpoint that is called `series`, a dash and a step.
std::optional<std::int64_t> step_in_series(const std::string& path, std::string_view series);

/// See kMarkSuffix.
std::string mark_path(const std::string& checkpoint, const StateFileOptions& state_file = {});

struct SaveTarget {
  std::string prefix;
  /// The base name that it has without its step: "ckpt" for `run/ckpt-7`.
  std::string series;
  StateFileOptions state_file{};
  /// As in RemoveOptions.
  std::string meta_graph_suffix{};
  /// Such a save can take no other's place in one step.
  bool is_sharded_v1 = false;
};

/// One save of a Saver or a manager, from before its first file until the old checkpoints are gone. Wherever it dies,
/// marks tell the next one what it left.
class SeriesSave {
 public:
  /// Makes the folder, clears the unfinished files of the series' dead saves, and marks the prefix unless something
  /// else is there. Throws IoError if another such save to the prefix is running.
  explicit SeriesSave(SaveTarget target);

  /// Takes the mark back if the save failed and left no checkpoint.
  ~SeriesSave();
  SeriesSave(const SeriesSave&) = delete;
  SeriesSave& operator=(const SeriesSave&) = delete;

  const SaveTarget& target() const { return target_; }

  /// Once the checkpoint is in place: marks `surplus`, which lies in the same folder, and replaces the state file.
  /// `next_state` may read the old one, which on a file system no other save replaces meanwhile.
  void publish(const std::function<CheckpointState()>& next_state, std::vector<std::string> surplus = {});

  /// After `publish`: deletes the surplus, and the whole checkpoints of dead saves unless they pass
  /// `is_wanted`. A failure is a warning, and the next save tries again.
  void finish(const std::function<bool(const std::string& path)>& is_wanted = nullptr);

 private:
  void clear_dead_ones();
  void take_over(const std::string& prefix);
  std::vector<std::string> settle_mark(const std::string& prefix);
  void mark(const std::string& checkpoint);
  void sync();
  void warn_of_failure(std::string_view consequence, const std::function<void()>& action) const;

  SaveTarget target_;
  std::string folder_;
  std::shared_ptr<Storage> storage_;
  /// Tells other processes that the mark is not a dead save's.
  std::unique_ptr<StorageLock> lock_;
  /// Whole, marked and unlisted. They stay until the new checkpoint is on record, since they may be all there is.
  std::vector<std::string> strays_;
  std::vector<std::string> surplus_;
  bool is_published_ = false;
};

}  // namespace tensorkeep::train
