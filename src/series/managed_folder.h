#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "series/series.h"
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

  /// Catches up with what others have saved or pinned. It lists the folder once.
  void refresh();

  FolderView view() const;

  /// A checkpoint that `save` has written through this costs fewer requests.
  const std::shared_ptr<Storage>& storage() const { return series_.shared_storage(); }

  /// What to resume from, in the order in which to try: the listed ones newest first, even if they are gone, and then
  /// any others of this name. Throws CorruptError if there is nothing but a damaged state file.
  std::vector<std::string> candidates() const;

  /// Reads a whole checkpoint, and says why it is damaged, or "".
  using DamageTest = std::function<std::string(const std::string& path)>;

  /// Says that `path` was restored, after those that could not be read. One of the best that shares a file with those
  /// is tested, so that it does not keep a whole checkpoint out of the best.
  void resumed(const std::string& path, const std::vector<std::string>& unreadable, const DamageTest& damage_of);

  /// Whether the folder has moved on since `refresh`, as FolderState::is_overtaken.
  bool is_overtaken(int look) const;

  /// After `refresh`: Series::save to `path`. Throws InvalidArgumentError if `path` is pinned, or is one of the best
  /// and `notes` are worse.
  void save(const std::string& path, const KeepNotes& notes, const std::function<void()>& write);

  /// After `refresh`: the name of the checkpoint whose files a save to `path` may reuse, or "". It is the newest that
  /// shares no file with a pinned or damaged one, nor with the one that will be the second newest. So the saves of a
  /// run take turns between two sets of files. It asks nothing of an object store.
  std::string choose_base(const std::string& path, const KeepNotes& notes) const;

  void set_pinned(const std::string& prefix, bool pinned);

 private:
  void look();
  void load();
  std::string distrust_of(const FolderState& state) const;
  void take_charge(bool is_trusted);
  void choose_latest();
  void refuse_to_lose(const std::string& path, const KeepNotes& notes) const;
  void forget_metric_quietly(const std::string& path);
  bool is_dead_attempt(const std::string& path) const;
  std::vector<std::string> rank_best(const std::vector<std::string>& paths);
  void suspect_sharers_of(const std::string& damaged);
  std::string runner_up(const std::string& path, const KeepNotes& notes) const;
  std::vector<std::string> listed() const;
  KeepNotes notes_on(const std::string& path) const;
  std::optional<std::int64_t> step_of(const std::string& path) const;
  std::string path_here(const std::string& path) const;
  const IoOptions& io() const { return series_.options().state_file.io; }

  Series series_;
  Retention retention_;
  std::size_t keep_best_;
  bool higher_is_better_;

  /// The folder as last seen: its files, its state file, and this series' checkpoints by rising number.
  std::optional<Inventory> inventory_;
  std::optional<FolderState> state_;
  std::vector<std::string> on_disk_;
  /// What the state file named, newest first, or all on disk if it is not to be trusted.
  std::vector<std::string> recorded_;
  /// Why the state file is not to be trusted, until a save has replaced it.
  std::string state_damage_;
  /// A new checkpoint of ours that a failure kept out of the state file. Its number is not used up.
  std::string unrecorded_;
  std::string latest_;
  std::vector<std::string> best_;
  /// These go by base name. The notes are as they are on disk, those of dead attempts included.
  std::map<std::string, KeepNotes> notes_;
  std::set<std::string> damaged_;
  /// Those that shared a file with a damaged one when that was found, which may since have been overwritten.
  std::set<std::string> suspect_;
  std::set<std::string> dead_attempts_;
};

}  // namespace tensorkeep::train
