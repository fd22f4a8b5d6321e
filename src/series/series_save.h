#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "folder/obsolete_files.h"
#include "folder/path_lock.h"
#include "series/series.h"

namespace tensorkeep::train {

/// What a marker that nobody holds says about the files beside it.
enum class MarkerVerdict {
  /// They are the series' own, and nothing keeps them.
  kUnlisted,
  /// What is unfinished is the series' own, but a state file may once have listed a whole checkpoint there.
  kInDoubt,
  /// Nothing: the checkpoint is listed, or the state file is too damaged to tell.
  kListed,
};

/// `marked` is the marker's time.
MarkerVerdict judge_marker(Storage& storage, const FolderState& state, const PathSurvey& survey, double marked);

/// The markers of one save of a Series, and the deletions that they guard.
///
/// Retention deletes only what the state file lists, so a crash could strand a checkpoint at two moments: after it is
/// written and before it is listed, and after it is unlisted and before it is deleted. A marker covers each. It is on
/// disk before the moment begins and goes only after it ends, so whatever the next save finds under a marker, unlisted,
/// is the series' to delete. A save never marks a path at which something else already is.
///
/// A pin and a deletion may cross. A pin writes its notes and then removes the marker, under the path's lock. A save
/// writes the marker and then reads the notes, and deletes only if the marker is still there under that lock. So one of
/// them always sees the other.
class SeriesSave {
 public:
  /// Makes the folder, clears the unfinished files of the series' dead saves, and marks the prefix. Throws IoError if
  /// another such save to the prefix is running. The arguments must outlive this object.
  SeriesSave(Series& series, const SeriesRequest& request);

  /// Takes the marker back if the save failed and left no checkpoint.
  ~SeriesSave();
  SeriesSave(const SeriesSave&) = delete;
  SeriesSave& operator=(const SeriesSave&) = delete;

  /// From before the new checkpoint.
  const Inventory& inventory() const { return *inventory_; }

  /// Returns false if some have been pinned since they were classified. It then makes those of `entries` protected.
  bool mark_surplus(const std::vector<std::string>& surplus, std::vector<KeptCheckpoint>& entries);

  /// Replaces the state file. On a file system no other save does so from the call of `next_state` on.
  void publish(const std::function<CheckpointState()>& next_state);

  /// After `publish`: deletes the surplus, and the whole checkpoints of dead saves that are not among `entries` and of
  /// no concern to the owner.
  void remove(const std::vector<std::string>& surplus, const std::vector<KeptCheckpoint>& entries);

 private:
  bool is_series_path(const std::string& path) const;
  void clear_dead_saves();
  void resolve_marker(const Inventory& inventory, const std::string& prefix, bool must_go);
  PathLock lock_for_removal(const std::string& path);
  void remove_if_marked(const std::string& path);
  std::string marker_of(const std::string& path) const;
  void sync() const;
  void warn_of_failure(std::string_view consequence, const std::function<void()>& action) const;

  Series& series_;
  const SeriesRequest& request_;
  Storage& storage_;
  const StateFileOptions& options_;
  std::string prefix_;
  /// Tells other processes that the marker is not a dead save's.
  std::optional<PathLock> lock_;
  std::optional<Inventory> inventory_;
  /// Whole, marked and unlisted. They stay until the new checkpoint is on record, since they may be all there is.
  std::vector<std::string> orphans_;
  /// The lock of the first surplus checkpoint, if it was taken when that was marked, and its path.
  std::optional<std::pair<std::string, PathLock>> surplus_lock_;
  bool is_published_ = false;
};

}  // namespace tensorkeep::train
