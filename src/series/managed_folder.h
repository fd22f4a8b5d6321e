#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "series/keep_notes.h"
#include "series/retention.h"
#include "tensorkeep/checkpoint_manager.h"

namespace tensorkeep::train {

/// What a manager can be asked about its folder. Rank 0 works it out for all.
struct FolderView {
  /// Empty if there is none.
  std::string latest{};
  std::vector<std::string> listed{};
  std::vector<std::string> best{};
  std::vector<std::string> pinned{};
  /// The highest number that a default one must be past.
  std::int64_t highest_number = INT64_MIN;
};

/// The files of one CheckpointManager: which there are, which to resume from, and which to keep. It knows nothing of
/// objects or ranks. One thread at a time may use it.
class ManagedFolder {
 public:
  /// Reads the state file, or the folder if that cannot be trusted.
  ManagedFolder(std::string directory, const ManagerOptions& options);

  /// Catches up with what others have saved to the folder. It reads the state file only if that has changed.
  void refresh();

  FolderView view() const;

  /// What to resume from, in the order in which to try: the listed ones newest first, even if they are gone, and then
  /// any others of this name. Throws CorruptError if there is nothing but a damaged state file.
  std::vector<std::string> candidates() const;

  /// Says that `path` was restored, after those that could not be read.
  void resumed(const std::string& path, const std::vector<std::string>& unreadable);

  /// Begins a save to `path`. Throws InvalidArgumentError if `path` is pinned, or is one of the best and `notes` are
  /// worse.
  std::unique_ptr<SeriesSave> before_write(const std::string& path, const KeepNotes& notes);

  /// Once its checkpoint is in place: writes the notes and the state file, and deletes the surplus.
  void record(SeriesSave& save, const std::string& path, const KeepNotes& notes);

  void set_pinned(const std::string& prefix, bool pinned);

 private:
  /// What is in the folder under this manager's name, as paths of checkpoints.
  struct Contents {
    /// Those with an index or V1 files, by rising number.
    std::vector<std::string> checkpoints;
    std::set<std::string> without_index;
    std::set<std::string> with_notes;
    /// Unfinished notes, as paths of files.
    std::vector<std::string> pending_notes;
  };

  Contents list_contents() const;
  bool is_dead_attempt(const std::string& path) const;
  std::optional<CheckpointState> read_trusted_state();
  CheckpointState state_from(const Contents& contents) const;
  std::string state_version() const;
  void load(const Contents& contents);
  void adopt(const std::optional<CheckpointState>& state, const Contents& contents);
  void clear_stray_notes(const Contents& contents);
  void choose_latest();
  std::vector<std::string> rank_best(const std::vector<std::string>& paths) const;
  std::vector<std::string> listed() const;
  const KeepNotes& notes_on(const std::string& path) const;
  std::string path_here(const std::string& path) const;

  std::string directory_;
  std::string name_;
  std::optional<std::size_t> max_to_keep_;
  std::size_t keep_best_;
  bool higher_is_better_;
  StateFileOptions state_file_;
  std::shared_ptr<Storage> storage_;
  Retention retention_;
  /// What the state file named, newest first. A save replaces it with the retention's list.
  std::vector<std::string> recorded_;
  /// Why the state file is not to be trusted, until a save has replaced it.
  std::string state_damage_;
  /// Of the state file as last read or written.
  std::optional<std::string> state_version_;
  std::int64_t highest_on_disk_ = INT64_MIN;
  /// A new checkpoint of ours that a failure kept out of the state file. Its number is not used up.
  std::string unrecorded_;
  std::string latest_;
  std::vector<std::string> best_;
  /// These two go by base name.
  std::map<std::string, KeepNotes> notes_;
  std::set<std::string> damaged_;
};

}  // namespace tensorkeep::train
