#include "folder/staged_shards.h"

#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"

namespace tensorkeep {

StagedShards::StagedShards(Storage& storage, std::string index_path, int shards, ShardPath staged_path, bool durable)
    : storage_(storage),
      index_path_(std::move(index_path)),
      shards_(shards),
      staged_path_(std::move(staged_path)),
      durable_(durable) {}

StagedShards::~StagedShards() {
  for (int shard = 0; shard < shards_ && !keep_; ++shard) {
    remove_quietly(storage_, staged_path_(shard));
  }
}

void StagedShards::publish_index(const std::string& index) {
  PendingFile pending(storage_, index_path_, index.size(), durable_);
  pending.file().write(0, index);
  pending.finish();
  // The names of the shards must be on disk before the name of an index that refers to them.
  if (durable_) {
    storage_.sync_folder(folder_of(index_path_));
  }
  // Even a publish that reports failure may have happened, on a network.
  keep_ = true;
  pending.publish();
}

void StagedShards::move_to(const ShardPath& usual_path, const std::function<std::string()>& encode_index) {
  for (int shard = 0; shard < shards_; ++shard) {
    if (!storage_.link(staged_path_(shard), usual_path(shard))) {
      return;
    }
  }
  publish_index(encode_index());
  for (int shard = 0; shard < shards_; ++shard) {
    storage_.remove(staged_path_(shard));
  }
}

}  // namespace tensorkeep
