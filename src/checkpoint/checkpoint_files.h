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

/// Groups `paths` by the checkpoint that each belongs to, sorted by path and for one path with V2 first. Names alone
/// decide, except that each file of no known kind is opened to see whether it is an unsharded V1 checkpoint.
std::vector<CheckpointFiles> group_checkpoint_files(Storage& storage, std::span<const std::string> paths);

/// group_checkpoint_files for all that is directly in `folder`, from one listing.
std::vector<CheckpointFiles> list_checkpoints(Storage& storage, const std::string& folder);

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

/// The folder in which TensorFlow, and a builder with a `save_op` of its own, gather the parts of a sharded V2 save.
std::string parts_folder(const std::string& prefix);

/// Removes the files called `part-…` from the parts folder of `prefix`, and the folder if that leaves it empty.
void remove_parts(Storage& storage, const std::string& prefix);

}  // namespace tensorkeep
