#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorkeep/options.h"
#include "tensorkeep/storage.h"

/// Which files make up a V1 or V2 checkpoint. A checkpoint's path is its prefix, or for sharded V1 its pattern.
namespace tensorkeep {

/// The files in a folder that go by one checkpoint's name, in one format.
struct CheckpointFiles {
  std::string path;
  Format format = Format::kV2;
  /// For V2, whether `P.index` is there. Without it the data files are leftovers, or a save that is still running.
  bool has_index = false;
  /// The V2 data files, whatever shard count their names carry, or the V1 files. Sorted.
  std::vector<std::string> data{};
};

/// Whether `path` is an unsharded V1 checkpoint. An index is a table too, and so is a file that is not yet published.
bool is_v1_file(Storage& storage, const std::string& path);

/// Groups `paths` by the checkpoint that each belongs to, sorted by path and for one path with V2 first. Names alone
/// decide, except that each file of no known kind is opened to see whether it is an unsharded V1 checkpoint.
std::vector<CheckpointFiles> group_checkpoint_files(Storage& storage, std::span<const std::string> paths);

/// group_checkpoint_files for all that is directly in `folder`, from one listing.
std::vector<CheckpointFiles> list_checkpoints(Storage& storage, const std::string& folder);

/// The sharded V1 checkpoints of `prefix` among `paths`: one for each shard count.
std::vector<CheckpointFiles> v1_shard_sets(Storage& storage, const std::string& prefix,
                                           std::span<const std::string> paths);

/// Whether one of those has as many files as their names say.
bool has_every_v1_shard(const CheckpointFiles& set);

/// What is at a checkpoint's path.
struct Presence {
  Format format = Format::kV2;
  /// Of the index or the first V1 file, in Unix seconds; 0 if unknown.
  double modified = 0;
  /// Why it cannot be whole, such as "run/m.data-00001-of-00002 is missing". Empty if all its files are there.
  std::string defect{};

  bool complete() const { return defect.empty(); }
};

/// Nothing unless there is an index, a V1 file, or any shard of a V1 pattern. It reads the head of an index, and the
/// rest only if a shard is missing, which is harmless if no entry uses it. It reads no tensor data.
std::optional<Presence> examine_checkpoint(Storage& storage, const std::string& path);

/// What a save to `path` is given and locks: the path itself, less the tail of a V1 pattern.
std::string prefix_of(const std::string& path);

}  // namespace tensorkeep
