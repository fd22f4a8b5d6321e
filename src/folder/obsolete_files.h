#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "folder/inventory.h"

/// Which files may be deleted. Saves, retention, `remove_checkpoint` and `tidy` all ask `judge_files`, and differ only
/// in the evidence that they bring. A name is never evidence enough.
namespace tensorkeep {

/// A file at a save path that is no checkpoint's commit point or live shard.
struct LooseFile {
  FolderFile name;
  FileStatus status;
  /// kForeign also if its contents belie its name, or if an index of another path names it.
  ShardOrigin origin = ShardOrigin::kThisPath;
};

/// All that storage says about one save path.
struct PathSurvey {
  std::string path;
  /// As Inventory::examine gives them. Those of formats that are only read, and a file that is a shard of another
  /// checkpoint, count as foreign. Their `shards` are only the ones that may go with them.
  std::vector<StoredCheckpoint> checkpoints{};
  std::vector<LooseFile> loose{};

  /// The one that the path loads, if it is ours to replace and has all its files.
  const StoredCheckpoint* whole() const;
};

/// With `is_stale` the listing may be out of date. Files that have come since are then overlooked, and so stay.
/// Unless `meta_suffix` is empty, the file `P.<meta_suffix>` is taken in as the graph.
PathSurvey survey_path(const Inventory& inventory, const std::string& save_path, bool is_stale = false,
                       std::string_view meta_suffix = "");

/// The checkpoint of another path that has the file at `save_path` as a shard, or "".
std::string owner_of_shard(const Inventory& inventory, const std::string& save_path);

/// What the caller knows besides. By default it knows nothing, and nothing but notes without a checkpoint is obsolete.
struct Evidence {
  /// We hold the path's lock for a save or a removal, so no pending file there is still being written.
  bool holds_lock = false;
  /// PathLock::dead_holder.
  std::optional<double> dead_holder{};
  /// A dead marker says that what is unfinished here is a series' own.
  bool is_marked = false;
  /// Nothing here has been written for so long that a save with no lock, such as TensorFlow's, must be dead.
  bool has_rested = false;
  /// The caller has put a new checkpoint at the path, or was asked to remove what is there.
  bool is_superseded = false;
  /// The format of that new checkpoint. It says nothing about the loose shards of another.
  std::optional<Format> new_format{};
  /// The commit points of the checkpoints that are to go.
  std::set<std::string> unwanted{};
  /// Files that stay whatever else holds: those of a new checkpoint, or of a save that can still be finished.
  std::set<std::string> needed{};
  /// Whether the markers that nobody holds have lost their meaning.
  bool voids_markers = false;
};

struct Verdict {
  std::string path;
  /// False for a file that looks like a leftover, but stays.
  bool is_obsolete = false;
  std::string reason{};
  std::uint64_t bytes = 0;
  /// Its removal must be on disk before anything that follows.
  bool needs_sync = false;
};

/// The obsolete files in the order in which to remove them, so that an interruption never brings an older checkpoint to
/// light or leaves an index without its shards; and among them those that stay for want of evidence. It is pure.
std::vector<Verdict> judge_files(const PathSurvey& survey, const Evidence& evidence);

std::set<std::string> obsolete_paths(std::span<const Verdict> verdicts);

/// Removes the obsolete ones. The caller holds the lock of their path.
void remove_obsolete(Storage& storage, std::span<const Verdict> verdicts, bool durable);

/// judge_files and remove_obsolete for what others left, and takes what it removes out of `survey`.
void sweep(Storage& storage, PathSurvey& survey, const Evidence& evidence, bool durable);

}  // namespace tensorkeep
