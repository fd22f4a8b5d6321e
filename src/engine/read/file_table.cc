#include "engine/read/file_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "codec/wire.h"
#include "core/errors.h"
#include "core/parallel.h"
#include "core/text.h"
#include "engine/read/download_stage.h"
#include "engine/read/file_signatures.h"
#include "storage/files.h"

namespace tensorkeep {

int request_threads(const IoOptions& io, const StorageTraits& traits) {
  const std::uint64_t affordable =
      kRequestBufferBytes / std::clamp<std::uint64_t>(traits.request_bytes, 1, kRequestBufferBytes);
  return thread_count(io.threads, static_cast<int>(std::min<std::uint64_t>(traits.concurrency, affordable)));
}

std::shared_ptr<const ReadableFile> FileTable::open(std::uint32_t file) const {
  std::shared_ptr<DownloadStage> staging = current_stage();
  return staging ? staged_file(std::move(staging), file, open_unstaged(file)) : open_unstaged(file);
}

std::shared_ptr<DownloadStage> FileTable::stage() const {
  if (storage_->traits().is_file_system) {
    return nullptr;
  }
  const std::lock_guard lock(mutex_);
  std::shared_ptr<DownloadStage> staging = stage_.lock();
  if (!staging) {
    stage_ = staging = std::make_shared<DownloadStage>();
  }
  return staging;
}

std::shared_ptr<DownloadStage> FileTable::current_stage() const {
  const std::lock_guard lock(mutex_);
  return stage_.lock();
}

std::shared_ptr<const ReadableFile> FileTable::open_unstaged(std::uint32_t file) const {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = seen_.find(file); found != seen_.end() && found->second.file) {
      return found->second.file;
    }
  }
  // Opening and closing may be slow, or call into an interpreter, so neither happens under the lock.
  const std::shared_ptr<const ReadableFile> opened = storage_->open(path(file));
  std::shared_ptr<const ReadableFile> evicted;
  const std::lock_guard lock(mutex_);
  Seen& seen = seen_.try_emplace(file, Seen{opened->status().version, nullptr}).first->second;
  if (seen.version != opened->status().version) {
    throw NotFoundError(fmt::format("{}: it has been replaced since it was first opened", path(file)));
  }
  if (!seen.file) {
    seen.file = opened;
    held_.push_back(file);
  }
  if (held_.size() > most_open_) {
    evicted.swap(seen_[held_.front()].file);
    held_.pop_front();
  }
  return seen.file;
}

void FileTable::hold(std::uint32_t count) const {
  // The count comes from a file, so it may name a great many shards that are not there.
  constexpr int kMostMisses = 64;
  int misses = 0;
  for (std::uint32_t file = 0; file < std::min<std::size_t>(count, most_open_) && misses < kMostMisses; ++file) {
    try {
      open(file);
    } catch (const Error&) {
      ++misses;
    }
  }
}

std::shared_ptr<const char> FileTable::map(std::uint32_t file) const {
  return mappings_.get(file, [&] { return open(file)->map(); });
}

std::size_t FileTable::opened_count() const {
  const std::lock_guard lock(mutex_);
  return seen_.size();
}

bool FileTable::any_replaced() const {
  std::vector<std::pair<std::uint32_t, std::string>> versions;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [file, seen] : seen_) {
      versions.emplace_back(file, seen.version);
    }
  }
  return std::ranges::any_of(versions,
                             [&](const auto& one) { return !has_version(*storage_, path(one.first), one.second); });
}

void FileTable::rethrow_about(std::uint32_t file, std::string_view tensor, const Error& error) const {
  rethrow_about_file(*storage_, path(file), tensor, error);
}

void rethrow_about_file(Storage& storage, const std::string& path, std::string_view tensor, const Error& error) {
  // Storage names the file by itself; the decoders cannot.
  const std::string named = Error(path + ": ").what();
  std::string_view cause = error.what();
  if (cause.starts_with(named)) {
    cause.remove_prefix(named.size());
  }
  const std::string diagnosis =
      dynamic_cast<const CorruptError*>(&error) != nullptr ? diagnose_file(storage, path) : "";
  rethrow_as(error, fmt::format("{}{}{}{}{}", named, tensor.empty() ? "" : fmt::format("tensor {}: ", quote(tensor)),
                                cause, diagnosis.empty() ? "" : "; ", diagnosis));
}

format::RangeReader ranges_of(const ReadableFile& file) {
  return [&file](std::uint64_t offset, std::uint64_t size) { return read_range(file, offset, size); };
}

format::RangeReader ranges_of(std::string bytes, std::uint64_t offset) {
  return [bytes = std::move(bytes), start = offset](std::uint64_t from, std::uint64_t size) {
    std::string_view rest = bytes;
    format::take_bytes(rest, from - start);
    return std::string(format::take_bytes(rest, size));
  };
}

}  // namespace tensorkeep
