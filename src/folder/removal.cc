#include "folder/removal.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <thread>

#include "folder/checkpoint_files.h"
#include "folder/commit.h"
#include "formats/file_names.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kPartName = "part";

void remove_each_file(Storage& storage, std::span<const std::string> paths) {
  for (const std::string& path : paths) {
    storage.remove(path);
  }
}

void clear_dead_save(Storage& storage, const std::string& prefix, bool durable) {
  {
    const SaveClaim claim(storage, prefix, durable);
    for (const CheckpointFiles& set : v1_shard_sets(storage, prefix, claim.neighbours())) {
      if (!has_every_v1_shard(set)) {
        remove_each_file(storage, set.data);
      }
    }
  }
  // Beginning a V2 save clears the data that no index refers to.
  const BundleCommit abandoned(storage, prefix, 1, durable);
}

/// Saves of different checkpoints share one state file and hold it only briefly, so they wait for each other.
std::unique_ptr<StorageLock> wait_for_side_file(Storage& storage, const std::string& path) {
  constexpr auto kPatience = std::chrono::seconds(30);
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  do {
    if (std::unique_ptr<StorageLock> lock = storage.try_lock(lock_path(path))) {
      return lock;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  } while (std::chrono::steady_clock::now() < deadline);
  throw IoError(fmt::format("{}: another process has been updating it for {} seconds", path, kPatience.count()), EBUSY);
}

}  // namespace

void remove_bundle_files(Storage& storage, const std::string& prefix, std::span<const std::string> neighbours,
                         bool durable) {
  if (std::ranges::find(neighbours, index_path(prefix)) != neighbours.end()) {
    storage.remove(index_path(prefix));
    if (durable) {
      storage.sync_folder(folder_of(prefix));
    }
  }
  for (const std::string& path : neighbours) {
    if (const std::optional<ShardName> data = parse_data_path(path); data && data->prefix == prefix) {
      storage.remove(path);
    }
  }
}

void remove_meta_graph(Storage& storage, const std::string& prefix, std::string_view suffix) {
  if (const std::string meta = fmt::format("{}.{}", prefix, suffix); !suffix.empty() && is_file(storage, meta)) {
    storage.remove(meta);
  }
}

void unless_busy(const std::function<void()>& action) {
  try {
    action();
  } catch (const IoError& error) {
    if (error.error_number() != EBUSY) {
      throw;
    }
  }
}

PartsFolder::PartsFolder(Storage& storage, const std::string& prefix)
    : storage_(storage), path_(path_for(prefix)), lock_(storage.try_lock(lock_path(path_))) {
  if (!lock_) {
    throw IoError(fmt::format("{}: another save to this path is running", prefix), EBUSY);
  }
  clear();
}

PartsFolder::~PartsFolder() {
  try {
    clear();
  } catch (const std::exception&) {
    // The next save to this prefix clears what stays.
  }
}

std::string PartsFolder::part(int shard, int count) const {
  return v1_shard_path(join_path(path_, kPartName), shard, count);
}

void PartsFolder::clear() {
  if (!is_folder(storage_, path_)) {
    return;
  }
  bool emptied = true;
  for (const std::string& name : storage_.list(path_)) {
    if (name.starts_with(std::string(kPartName) + '-')) {
      storage_.remove(join_path(path_, name));
    } else {
      emptied = false;
    }
  }
  if (emptied) {
    storage_.remove(path_);
  }
}

void clear_dead_saves(Storage& storage, const std::string& folder, bool durable,
                      const std::function<bool(const std::string& prefix)>& wanted) {
  for (const std::string& name : storage.list(folder)) {
    if (!name.ends_with(kLockSuffix)) {
      continue;
    }
    const std::string locked = join_path(folder, name.substr(0, name.size() - kLockSuffix.size()));
    const bool is_parts = locked.ends_with(PartsFolder::kSuffix) && !wanted(locked);
    const std::string prefix = locked.substr(0, locked.size() - (is_parts ? PartsFolder::kSuffix.size() : 0));
    // A builder's own `save_op` writes, and locks, each V1 shard as a file by itself.
    const std::optional<ShardName> shard = parse_v1_shard_path(prefix);
    if (!wanted(prefix) && !(shard && wanted(shard->prefix))) {
      continue;
    }
    unless_busy([&] {
      if (is_parts) {
        const PartsFolder cleared(storage, prefix);
      } else {
        clear_dead_save(storage, prefix, durable);
      }
    });
  }
}

void publish_side_file(Storage& storage, const std::string& path, const std::function<std::string()>& contents,
                       bool durable) {
  const std::string folder = folder_of(path);
  make_folders(storage, folder, durable);
  // On an object store a write is one step and leaves nothing, so there is nothing to clear and no need for a lock.
  std::unique_ptr<StorageLock> lock;
  if (storage.traits().is_file_system) {
    lock = wait_for_side_file(storage, path);
    const std::string own_name = base_name(path);
    for (const std::string& name : storage.list(folder)) {
      if (pending_target(name) == own_name) {
        storage.remove(join_path(folder, name));
      }
    }
  }
  publish_file(storage, path, contents(), durable);
}

void train::remove_checkpoint(std::string_view path, const RemoveOptions& options) {
  const std::shared_ptr<Storage> held = storage_for(path, options.io);
  Storage& storage = *held;
  const std::string own(path);
  const std::string prefix = prefix_of(own);
  if (base_name(prefix).empty()) {
    throw InvalidArgumentError(fmt::format("'{}' names a folder, not a checkpoint in it", path));
  }
  if (storage.traits().is_file_system && !is_folder(storage, folder_of(own))) {
    return;
  }
  const SaveClaim claim(storage, prefix, options.durable);
  // An index hides a V1 file of the same prefix, which must not come to light half-way through.
  if (is_v1_file(storage, own)) {
    storage.remove(own);
  }
  remove_bundle_files(storage, own, claim.neighbours(), options.durable);

  // A V1 pattern shares its `.meta` with whatever else was saved under the same prefix.
  bool meta_is_shared = own != prefix && examine_checkpoint(storage, prefix);
  for (const CheckpointFiles& set : v1_shard_sets(storage, prefix, claim.neighbours())) {
    if (set.path == own) {
      remove_each_file(storage, set.data);
    } else {
      meta_is_shared = true;
    }
  }
  if (!meta_is_shared) {
    remove_meta_graph(storage, prefix, options.meta_graph_suffix);
  }
}

}  // namespace tensorkeep
