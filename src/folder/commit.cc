#include "folder/commit.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "core/errors.h"
#include "engine/read/file_table.h"
#include "formats/file_names.h"
#include "formats/v2/bundle.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"

namespace tensorkeep {
namespace {

bool is_pending_file_of(const std::string& neighbour, const std::string& path) {
  const std::string_view target = pending_target(neighbour);
  const std::optional<ShardName> shard = parse_v1_shard_path(target);
  return target == path || target == index_path(path) || (shard && shard->prefix == path);
}

/// The shard count that the index at `prefix` refers to: 0 if there is no index, and nothing if it is damaged.
std::optional<int> live_shard_count(Storage& storage, const std::string& prefix) {
  try {
    const std::unique_ptr<ReadableFile> index = storage.open(index_path(prefix));
    return format::read_bundle_header(index->status().size, ranges_of(*index)).shards;
  } catch (const NotFoundError&) {
    return 0;
  } catch (const CorruptError&) {
    return std::nullopt;
  } catch (const UnsupportedError&) {
    return std::nullopt;
  }
}

}  // namespace

SaveClaim::SaveClaim(Storage& storage, const std::string& path, bool durable) : storage_(storage), path_(path) {
  const std::string folder = folder_of(path);
  make_folders(storage, folder, durable);
  lock_ = storage.try_lock(lock_path(path));
  if (!lock_) {
    throw IoError(fmt::format("{}: another save to this path is running", path), EBUSY);
  }
  const std::string base = base_name(path);
  for (const std::string& name : storage.list(folder)) {
    if (!name.starts_with(base)) {
      continue;
    }
    std::string neighbour = path + name.substr(base.size());
    if (is_pending_file_of(neighbour, path)) {
      storage.remove(neighbour);
    } else {
      neighbours_.push_back(std::move(neighbour));
    }
  }
}

void SaveClaim::drop_dead_marks() const {
  // A storage whose locks do not show cannot tell a dead save's mark from that of the save in hand.
  if (std::ranges::count(neighbours_, lock_path(path_)) == 0) {
    return;
  }
  const std::string mark = path_ + std::string(kMarkSuffix);
  for (const std::string& path : neighbours_) {
    if ((path == mark || path.starts_with(mark + '.')) && !path.ends_with(kLockSuffix) &&
        storage_.status(path).value_or(FileStatus{}).size == 0 && !storage_.is_locked(lock_path(path))) {
      storage_.remove(path);
    }
  }
}

bool is_table_file(Storage& storage, const std::string& path) {
  const std::optional<FileStatus> status = storage.status(path);
  if (!status || status->is_folder || status->size < format::kTableFooterBytes) {
    return false;
  }
  const std::unique_ptr<ReadableFile> file = storage.open(path);
  return format::ends_like_table(
      read_range(*file, status->size - format::kTableFooterBytes, format::kTableFooterBytes));
}

BundleCommit::BundleCommit(Storage& storage, std::string prefix, int shards, bool durable)
    : storage_(storage),
      prefix_(std::move(prefix)),
      shards_(shards),
      durable_(durable),
      claim_(storage, prefix_, durable),
      staged_count_(shards) {
  const std::optional<int> live = live_shard_count(storage_, prefix_);
  std::set<int> counts_in_use = {live.value_or(0)};
  std::vector<std::string> leftovers;
  for (const std::string& path : claim_.neighbours()) {
    const std::optional<ShardName> data = parse_data_path(path);
    if (!data || data->prefix != prefix_) {
      continue;
    }
    // Behind a damaged index, any data may be what somebody still hopes to rescue.
    if (data->count == live.value_or(data->count)) {
      old_data_.push_back(path);
      counts_in_use.insert(data->count);
    } else {
      leftovers.push_back(path);
    }
  }
  // A save that died may not have synced its index. Until that is done, a power loss brings back the index before it.
  // And with no index, only the lock file tells the data of a dead save from that of a checkpoint which lost its index.
  if (durable_ && (!leftovers.empty() || live == 0)) {
    storage_.sync_folder(folder_of(prefix_));
  }
  for (const std::string& path : leftovers) {
    storage_.remove(path);
  }
  while (counts_in_use.contains(staged_count_)) {
    ++staged_count_;
  }
  staged_ = std::make_unique<StagedShards>(
      storage_, index_path(prefix_), shards_, [this](int shard) { return staged_path(shard); }, durable_);
}

std::string BundleCommit::staged_path(int shard) const { return data_path(prefix_, shard, staged_count_); }

void BundleCommit::commit(const std::function<std::string(int count)>& encode_index) {
  claim_.drop_dead_marks();
  staged_->publish_index(encode_index(staged_count_));
  try {
    remove_old_checkpoint();
    if (staged_count_ != shards_) {
      staged_->move_to([&](int shard) { return data_path(prefix_, shard, shards_); },
                       [&] { return encode_index(shards_); });
    }
  } catch (const Error& error) {
    rethrow_as(error, fmt::format("{}: the new checkpoint is in place, but tidying up after it failed: {}", prefix_,
                                  error.what()));
  }
}

void BundleCommit::remove_old_checkpoint() {
  for (const std::string& path : old_data_) {
    storage_.remove(path);
  }
  // A V1 file of this name is now hidden by the index, and would come back when the index goes.
  if (std::ranges::find(claim_.neighbours(), prefix_) != claim_.neighbours().end() &&
      is_table_file(storage_, prefix_) && !prefix_.ends_with(kIndexSuffix)) {
    storage_.remove(prefix_);
  }
}

}  // namespace tensorkeep
