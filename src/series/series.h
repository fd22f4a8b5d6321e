#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "folder/folder_state.h"
#include "folder/keep_notes.h"
#include "folder/listed_storage.h"
#include "series/retention.h"

namespace tensorkeep::train {

/// Whether the checkpoint at `path` is called `series`, or that, a dash and a step.
bool is_of_series(const std::string& path, std::string_view series);

/// The step of a checkpoint that is called `series`, a dash and a step.
std::optional<std::int64_t> step_in_series(const std::string& path, std::string_view series);

struct SeriesOptions {
  std::string folder;
  /// The base name that its checkpoints have without their step: "ckpt" for `run/ckpt-7`.
  std::string name;
  StateFileOptions state_file{};
  /// As in RemoveOptions.
  std::string meta_graph_suffix{};
};

struct SeriesRequest {
  /// The save path, in the series' folder.
  std::string prefix;
  KeepNotes notes{};
  /// The save can take no other's place in one step, so what a dead save left there goes first even if it is whole.
  bool needs_empty_path = false;
  /// What the owner knows about an older checkpoint. Null makes all of them ordinary.
  std::function<RetentionClass(const std::string& path)> class_of{};
  /// A recent `Series::list`, from the last visit, to be used in place of another.
  const Inventory* listed = nullptr;
};

/// The checkpoints of one name in one folder, with their state file, markers and notes. The Saver and the manager both
/// save through it. One thread at a time may use it.
class Series {
 public:
  explicit Series(SeriesOptions options);

  const SeriesOptions& options() const { return options_; }
  Storage& storage() const { return *storage_; }
  const std::shared_ptr<Storage>& shared_storage() const { return storage_; }

  /// On an object store, `storage` goes by listings of the folder while the result lives, as ListedStorage describes.
  /// `look_again` makes the next answer a new one. On a file system neither does anything.
  ListedStorage::Visit visit() const { return ListedStorage::Visit(listed_.get()); }
  void look_again() const;

  /// During a visit, fetches side by side the small files that are about to be read one by one.
  void fetch_together(std::span<const std::string> paths) const;

  /// Whether the checkpoint has all its files. On an object store, where a file appears whole and reading each index
  /// would cost a request, it is enough that `inventory` shows an index and every shard of one count.
  bool is_whole(const Inventory& inventory, const std::string& path);

  /// The state file, which is read again only if it has changed. The result lasts until the next call.
  const FolderState& state();

  /// The files in the folder that may be the series'.
  Inventory list() const;

  /// The entries of the state file that retention may take charge of: they name a checkpoint of this series in this
  /// folder by its own path, and it exists. They have the times that are recorded, or 0.
  std::vector<KeptCheckpoint> own_entries(const FolderState& state);

  /// Has `write` put a checkpoint at the request's prefix and return its path, makes it the newest in `retention` and
  /// in the state file, and only then deletes the surplus. It never deletes the newest, nor outside the folder, and
  /// checkpoints of other series stay in the state file. After a throw `retention` is as it was, and no listed
  /// checkpoint is deleted. A deletion that fails is a warning, and every later save tries again.
  std::string save(const SeriesRequest& request, Retention& retention, const std::function<std::string()>& write);

 private:
  std::vector<KeptCheckpoint> classify(const SeriesRequest& request, const Retention& retention,
                                       const Inventory& inventory, const std::string& newest);
  CheckpointState next_state(const RetentionRules& rules, const std::vector<KeptCheckpoint>& entries,
                             const RetentionPlan& plan);
  /// One spelling for all paths of one checkpoint. Each folder is resolved once.
  std::string identity_of(const std::string& path);
  bool is_at_home(const std::string& path);

  SeriesOptions options_;
  std::shared_ptr<Storage> storage_;
  /// The same object on an object store, and otherwise null.
  std::shared_ptr<ListedStorage> listed_;
  std::optional<FolderState> state_;
  std::map<std::string, std::string> resolved_folders_;
};

}  // namespace tensorkeep::train
