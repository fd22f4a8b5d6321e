#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "tensorkeep/options.h"
#include "tensorkeep/storage.h"

/// Everyday operations on any Storage.
namespace tensorkeep {

/// The storage that `path` lies on. Throws UnsupportedError for a URL that nothing resolves.
std::shared_ptr<Storage> storage_for(std::string_view path, const IoOptions& io);

bool is_file(Storage& storage, const std::string& path);
bool is_folder(Storage& storage, const std::string& path);

/// Whether `path` still leads to the contents that had this FileStatus::version.
bool has_version(Storage& storage, const std::string& path, const std::string& version);

/// Throws a CorruptError, which leaves naming the file to the caller, unless a file has `size` bytes at `offset`.
void require_range(std::uint64_t file_size, std::uint64_t offset, std::uint64_t size);

/// Fills `out`. Throws as require_range does if the file ends first.
void read_exactly(const ReadableFile& file, std::uint64_t offset, std::span<char> out);

/// Like read_exactly into a new string, which is allocated only if the file is long enough.
std::string read_range(const ReadableFile& file, std::uint64_t offset, std::uint64_t size);

/// A whole file. Throws UnsupportedError if it is larger than `limit`.
std::string read_file(Storage& storage, const std::string& path, std::uint64_t limit);

/// Creates, fills and closes a file.
void write_file(Storage& storage, const std::string& path, std::string_view contents, bool durable);

/// Makes `folder` and its missing parents; if `durable`, so that they survive a power loss. Returns whether any was
/// missing.
bool make_folders(Storage& storage, const std::string& folder, bool durable);

/// For a folder that is still empty: it may have just been made, by the caller or by a save that was killed, and not be
/// synced into its parent.
void sync_folder_name(Storage& storage, const std::string& folder);

/// For clean-up on the way out of a failure, where the first error is the one to report.
void remove_quietly(Storage& storage, const std::string& path) noexcept;

}  // namespace tensorkeep
