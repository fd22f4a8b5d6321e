#include "formats/safetensors/safetensors_commit.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <set>

#include "core/errors.h"
#include "core/limits.h"
#include "formats/safetensors/safetensors.h"
#include "formats/safetensors/safetensors_names.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

/// The base names of the shards that the index at `path` uses: none if there is no index, nothing if it is damaged.
std::optional<std::set<std::string>> live_safetensors_shards(Storage& storage, const std::string& path) {
  std::set<std::string> files;
  try {
    for (const auto& shard :
         format::decode_safetensors_index(read_file(storage, path, limits::kSafetensorsHeaderBytes)).shards) {
      files.insert(base_name(shard.file));
    }
    return files;
  } catch (const NotFoundError&) {
    return files;
  } catch (const CorruptError&) {
    return std::nullopt;
  } catch (const UnsupportedError&) {
    return std::nullopt;
  }
}

}  // namespace

SafetensorsCommit::SafetensorsCommit(Storage& storage, std::string path, int shards, bool durable)
    : storage_(storage), path_(std::move(path)), shards_(shards), durable_(durable), claim_(storage, path_, durable) {
  clear_leftovers();
  std::ranges::sort(old_shards_);
  for (int shard = 0; shard < shards_;) {
    const bool is_taken = std::ranges::binary_search(old_shards_, staged_path(shard));
    generation_ += is_taken ? 1 : 0;
    shard = is_taken ? 0 : shard + 1;
  }
  staged_ = std::make_unique<StagedShards>(
      storage_, safetensors_index_path(path_), shards_, [this](int shard) { return staged_path(shard); }, durable_);
}

std::string SafetensorsCommit::staged_path(int shard) const {
  return safetensors_shard_path(path_, shard, shards_, generation_);
}

void SafetensorsCommit::commit_shards(const std::function<std::string(int generation)>& encode_index) {
  staged_->publish_index(encode_index(generation_));
  tidy_up(path_, [&] {
    if (generation_ != 0) {
      staged_->move_to([&](int shard) { return safetensors_shard_path(path_, shard, shards_); },
                       [&] { return encode_index(0); });
    }
  });
}

void SafetensorsCommit::commit_single(PendingFile& file) {
  file.publish();
  tidy_up(safetensors_index_path(path_), [] {});
}

void SafetensorsCommit::clear_leftovers() {
  const std::string name = base_name(path_);
  const std::string folder = path_.substr(0, path_.size() - name.size());
  const auto live = live_safetensors_shards(storage_, safetensors_index_path(path_));
  std::vector<std::string> leftovers;
  for (const std::string& file : storage_.list(folder_of(path_))) {
    if (pending_target(file) == safetensors_index_path(name)) {
      leftovers.push_back(folder + file);
    } else if (is_safetensors_shard_of(file, name)) {
      // Behind a damaged index, any shard may be what somebody still hopes to rescue.
      (!live || live->contains(file) ? old_shards_ : leftovers).push_back(folder + file);
    }
  }
  // A save that died may not have synced its index. Until that is done, a power loss brings back the index before it.
  if (!leftovers.empty()) {
    sync();
  }
  for (const std::string& path : leftovers) {
    storage_.remove(path);
  }
}

/// `other_form` is the single file or the index, whichever the new checkpoint does not use. It must be gone for good
/// before the save returns, and before the shards that it may name.
void SafetensorsCommit::tidy_up(const std::string& other_form, const std::function<void()>& then) {
  try {
    if (is_file(storage_, other_form)) {
      storage_.remove(other_form);
      sync();
    }
    for (const std::string& path : old_shards_) {
      storage_.remove(path);
    }
    then();
  } catch (const Error& error) {
    rethrow_as(error, fmt::format("{}: the new checkpoint is written, but clearing the old one away failed: {}", path_,
                                  error.what()));
  }
}

void SafetensorsCommit::sync() const {
  if (durable_) {
    storage_.sync_folder(folder_of(path_));
  }
}

}  // namespace tensorkeep
