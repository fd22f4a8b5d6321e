#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tensorkeep/storage.h"

namespace tensorkeep {

/// The shards of a save, under names that the live index does not use, and the index whose arrival commits them.
/// Destroying this object before `publish_index` removes the shards.
class StagedShards {
 public:
  using ShardPath = std::function<std::string(int shard)>;

  StagedShards(Storage& storage, std::string index_path, int shards, ShardPath staged_path, bool durable);
  ~StagedShards();
  StagedShards(const StagedShards&) = delete;
  StagedShards& operator=(const StagedShards&) = delete;

  /// The shards must be closed, and synced if the save is durable.
  void publish_index(const std::string& index);

  /// After the commit, and where storage has links, moves the shards to the unused names `usual_path` behind a second
  /// index, which `encode_index` makes for them.
  void move_to(const ShardPath& usual_path, const std::function<std::string()>& encode_index);

 private:
  Storage& storage_;
  std::string index_path_;
  int shards_;
  ShardPath staged_path_;
  bool durable_;
  /// From the moment at which an index may refer to the shards, they must stay.
  bool keep_ = false;
};

}  // namespace tensorkeep
