#include "group/rank_shards.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/crc32c.h"
#include "folder/inventory.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {

std::string shard_fingerprint(Storage& storage, const std::string& path) try {
  const std::unique_ptr<ReadableFile> file = storage.open(path);
  const FileStatus& status = file->status();
  if (!storage.traits().is_file_system && !status.version.empty()) {
    return fmt::format("{} {}", status.size, status.version);
  }
  const std::uint64_t sample = std::min<std::uint64_t>(status.size, kPageBytes);
  std::uint32_t crc = 0;
  for (const std::uint64_t offset : {std::uint64_t{0}, (status.size - sample) / 2, status.size - sample}) {
    crc = crc32c(read_range(*file, offset, sample), crc);
  }
  return fmt::format("{} {}", status.size, crc);
} catch (const NotFoundError&) {
  throw IoError(fmt::format("{}: it was removed during the save, as by a rank that gave up", path));
}

RankShards::RankShards(const WritePlan& plan, std::vector<std::string> paths, std::string like)
    : plan_(plan), paths_(std::move(paths)), like_(std::move(like)) {
  if (plan.options.group->rank() == 0) {
    return;
  }
  // A file under a cleared name belongs to a checkpoint that rank 0 knows nothing of, and must stay.
  Storage& storage = *plan.storage;
  const std::string folder = folder_of(plan.path);
  make_folders(storage, folder, false);
  for (const std::string& path : paths_) {
    if (storage.status(path) &&
        std::ranges::binary_search(paths_in_folder(storage, folder), join_path(folder, base_name(path)))) {
      throw IoError(fmt::format("{}: this file exists here but not for rank 0; {}", path, kMustShareFolder));
    }
  }
}

RankShards::Made& RankShards::claim(int shard) { return made_[shard] = {paths_.at(shard)}; }

std::unique_ptr<WritableFile> RankShards::create(int shard, std::uint64_t size) {
  return plan_.storage->create(claim(shard).path, size, plan_.options.durable);
}

std::string RankShards::share(int shard, const std::string& from) {
  Made& made = claim(shard);
  made.is_shared = plan_.storage->share(from, made.path, like_, plan_.options.durable);
  return made.is_shared ? made.path : "";
}

const std::map<int, RankShards::Made>& RankShards::finish() {
  for (auto& [shard, made] : made_) {
    made.fingerprint = shard_fingerprint(*plan_.storage, made.path);
  }
  return made_;
}

void RankShards::remove() const noexcept {
  for (const auto& [shard, made] : made_) {
    try {
      if (made.fingerprint.empty() || shard_fingerprint(*plan_.storage, made.path) == made.fingerprint) {
        plan_.storage->remove(made.path);
      }
    } catch (const std::exception&) {
      // It is gone already, or the next save clears it.
    }
  }
}

}  // namespace tensorkeep
