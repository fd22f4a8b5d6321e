#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "folder/inventory.h"
#include "tensorkeep/state_file.h"

/// The state file of a folder. This is the one place that reads it, decides what is wrong with it, and replaces it.
namespace tensorkeep {

struct StateEntry {
  /// As the file has it.
  std::string spelled;
  /// As it is opened: joined to the folder, or moved there if it was recorded elsewhere.
  std::string named{};
  /// The checkpoint that is meant. It differs from `named` if that is just one of its files, and then the entry is not
  /// one that retention may act on.
  std::string path{};
  std::optional<double> time{};
};

struct FolderState {
  enum class Condition {
    kMissing,
    kSound,
    /// It parses, but a value is not as tensorkeep wrote it. That may be an edit or damage.
    kEdited,
    kDamaged,
    /// It never was a state file, and must not be replaced.
    kForeign,
  };

  std::string path;
  Condition condition = Condition::kMissing;
  /// For the last three, a sentence that names the file and says what is wrong.
  std::string trouble{};
  /// FileStatus::version, or "" if it is missing.
  std::string version{};
  std::string text{};
  /// The rest is set only if it parses.
  StateEntry newest{};
  std::vector<StateEntry> listed{};
  double last_preserved = 0;
  /// The base names of the save paths of all its entries.
  std::set<std::string> save_names{};

  bool parses() const { return condition == Condition::kSound || condition == Condition::kEdited; }

  /// Those listed, with the newest last and only there.
  std::vector<StateEntry> entries() const;

  /// Whether the file is no longer the one that was read.
  bool is_outdated(Storage& storage) const;

  /// For one who has missed a checkpoint at its `look`th try: whether a save has moved on since, so that retention may
  /// be the cause and another try is due.
  bool is_overtaken(Storage& storage, int look) const;

  /// Throws InvalidArgumentError if it is foreign.
  void require_replaceable() const;
};

/// The path of a folder's state file. Throws InvalidArgumentError if `latest_filename` is not a bare name.
std::string state_file_path(std::string_view folder, std::string_view latest_filename);

/// Throws only if storage fails.
FolderState read_folder_state(Storage& storage, std::string_view folder,
                              std::string_view latest_filename = kUsualStateFile);

/// What train::update_checkpoint_state would write to the state file at `path`. It throws likewise.
std::string state_file_text(Storage& storage, const std::string& path, train::CheckpointState state,
                            const train::StateFileOptions& options);

/// Replaces a file beside checkpoints, such as the state file, in one step. It waits for other writers of that file and
/// clears what dead ones left, going by `listed` if the caller has listed the folder. On a file system, nobody else
/// replaces the file from the call of `contents` on. If that gives nothing, the file stays.
void publish_side_file(Storage& storage, const std::string& path,
                       const std::function<std::optional<std::string>()>& contents, bool durable,
                       const Inventory* listed = nullptr);

/// One spelling for all paths of one checkpoint. Only the folder is resolved, since a prefix is not a file.
std::string resolved_checkpoint_path(Storage& storage, const std::string& path);

}  // namespace tensorkeep
