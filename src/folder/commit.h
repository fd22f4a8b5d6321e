#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "folder/staged_shards.h"
#include "tensorkeep/storage.h"

namespace tensorkeep {

/// The right to write or remove the checkpoint at one path, of any format, until this object is destroyed.
class SaveClaim {
 public:
  /// Makes the folder if need be, takes the lock, and removes the pending files that dead saves to `path` left.
  /// Throws IoError if another save holds the lock.
  SaveClaim(Storage& storage, const std::string& path, bool durable);

  /// The paths in the folder that start with `path`, as they were once the lock was taken.
  const std::vector<std::string>& neighbours() const { return neighbours_; }

  /// For a save to the path: removes the marks of dead saves, which would lay claim to the new checkpoint.
  void drop_dead_marks() const;

 private:
  Storage& storage_;
  std::string path_;
  std::unique_ptr<StorageLock> lock_;
  std::vector<std::string> neighbours_;
};

/// Whether `path` is a file that ends like a table, as V1 files and V2 indexes do.
bool is_table_file(Storage& storage, const std::string& path);

/// Replaces the V2 checkpoint at a prefix so that at every moment, power loss included, the old or the new one is
/// whole.
///
/// The new data goes to names that the live index does not use: they carry another shard count. Publishing the index is
/// the commit. Where storage has links, the data then moves to its usual names behind a second index.
/// Destroying this object before the commit removes the new data.
class BundleCommit {
 public:
  /// Claims the prefix and clears what dead saves left of it.
  BundleCommit(Storage& storage, std::string prefix, int shards, bool durable);
  BundleCommit(const BundleCommit&) = delete;
  BundleCommit& operator=(const BundleCommit&) = delete;

  /// The shard count in the names of the new data files.
  int staged_count() const { return staged_count_; }

  /// Where to write a shard. It must be closed, and synced if the save is durable, before `commit`.
  std::string staged_path(int shard) const;

  /// Publishes `encode_index(count)`, which is the index with that shard count in its header, and removes what is left
  /// of the old checkpoint. An error after the commit says that the new checkpoint is in place.
  void commit(const std::function<std::string(int count)>& encode_index);

 private:
  void remove_old_checkpoint();

  Storage& storage_;
  std::string prefix_;
  int shards_;
  bool durable_;
  SaveClaim claim_;
  std::vector<std::string> old_data_;
  int staged_count_;
  /// Last, so that it cleans up while the claim is still held.
  std::unique_ptr<StagedShards> staged_;
};

}  // namespace tensorkeep
