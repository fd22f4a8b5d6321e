#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "folder/commit.h"
#include "folder/staged_shards.h"
#include "storage/pending_file.h"

namespace tensorkeep {

/// Replaces the safetensors checkpoint at a path, be the old or the new one a single file or sharded, so that at every
/// moment, power loss included, one of them is whole.
///
/// New shards go to names that the live index does not use, and publishing the index is the commit. Where storage has
/// links, the shards then move to their usual names behind a second index. Destroying this object before the commit
/// removes the new shards.
class SafetensorsCommit {
 public:
  /// Claims the single file's name `path`, and clears what dead saves left of it. `shards` is 0 for a single file.
  SafetensorsCommit(Storage& storage, std::string path, int shards, bool durable);
  SafetensorsCommit(const SafetensorsCommit&) = delete;
  SafetensorsCommit& operator=(const SafetensorsCommit&) = delete;

  /// Where to write a shard. It must be closed, and synced if the save is durable, before `commit_shards`.
  std::string staged_path(int shard) const;

  /// Publishes `encode_index(generation)`, which names the shards of that generation.
  void commit_shards(const std::function<std::string(int generation)>& encode_index);

  /// Publishes `file`, which is pending for the path.
  void commit_single(PendingFile& file);

 private:
  void clear_leftovers();
  void tidy_up(const std::string& other_form, const std::function<void()>& then);
  void sync() const;

  Storage& storage_;
  std::string path_;
  int shards_;
  bool durable_;
  SaveClaim claim_;
  std::vector<std::string> old_shards_;
  int generation_ = 0;
  /// Last, so that it cleans up while the claim is still held.
  std::unique_ptr<StagedShards> staged_;
};

}  // namespace tensorkeep
