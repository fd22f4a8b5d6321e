#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "codec/table.h"
#include "core/once_map.h"
#include "platform/fork.h"
#include "platform/process.h"
#include "tensorkeep/error.h"
#include "tensorkeep/options.h"
#include "tensorkeep/storage.h"

namespace tensorkeep {

class DownloadStage;

/// What the buffers of one transfer's requests may take together.
constexpr std::uint64_t kRequestBufferBytes = std::uint64_t{512} << 20U;

/// The threads for work in which each holds the buffer of a whole request.
int request_threads(const IoOptions& io, const StorageTraits& traits);

/// The data files of one open checkpoint, by shard number. It keeps them open, since an open file outlives an
/// overwrite or a removal, but never more of them than fit the process's limit. Any number of threads may use it.
class FileTable {
 public:
  /// `path_of` names a shard.
  FileTable(std::shared_ptr<Storage> storage, std::function<std::string(std::uint32_t)> path_of)
      : storage_(std::move(storage)), path_of_(std::move(path_of)) {}

  Storage& storage() const { return *storage_; }
  std::string path(std::uint32_t file) const { return path_of_(file); }

  /// Throws NotFoundError if the file is missing, or is no longer the one that an earlier call opened.
  std::shared_ptr<const ReadableFile> open(std::uint32_t file) const;

  /// Opens the first `count` files now, as far as they can be kept open. Errors wait for whoever reads from the file: a
  /// listing needs no data, and a shard may be unused.
  void hold(std::uint32_t count) const;

  /// As ReadableFile::map, but each file is mapped once. Throws as `open` does.
  std::shared_ptr<const char> map(std::uint32_t file) const;

  /// For as long as the result lives, what is read from files that `open` gives is kept in it. Null on a file system.
  std::shared_ptr<DownloadStage> stage() const;

  /// The result of `stage` if it still lives, and otherwise null.
  std::shared_ptr<DownloadStage> current_stage() const;

  /// How many different files have been opened so far.
  std::size_t opened_count() const;

  /// Whether any file opened so far has since been replaced or removed.
  bool any_replaced() const;

  /// Throws `error` again as rethrow_about_file does.
  [[noreturn]] void rethrow_about(std::uint32_t file, std::string_view tensor, const Error& error) const;

 private:
  struct Seen {
    std::string version;
    std::shared_ptr<const ReadableFile> file;
  };

  std::shared_ptr<const ReadableFile> open_unstaged(std::uint32_t file) const;

  std::shared_ptr<Storage> storage_;
  std::function<std::string(std::uint32_t)> path_of_;
  std::size_t most_open_ = std::max<std::size_t>(descriptor_budget(), 1);
  mutable Mutex mutex_;
  mutable std::map<std::uint32_t, Seen> seen_;
  /// Those held open, oldest first.
  mutable std::deque<std::uint32_t> held_;
  mutable std::weak_ptr<DownloadStage> stage_;
  OnceMap<std::uint32_t, std::shared_ptr<const char>> mappings_;
};

/// Throws `error` again, naming the file and, unless empty, the tensor. If the file is plainly of another kind, such as
/// a web page, it says that too.
[[noreturn]] void rethrow_about_file(Storage& storage, const std::string& path, std::string_view tensor,
                                     const Error& error);

/// Serves the decoders from `file`, which must outlive the result.
format::RangeReader ranges_of(const ReadableFile& file);

/// Serves them from a copy of the part of a file that starts at `offset`.
format::RangeReader ranges_of(std::string bytes, std::uint64_t offset);

}  // namespace tensorkeep
