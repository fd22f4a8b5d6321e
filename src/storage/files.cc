#include "storage/files.h"

#include <fmt/core.h>

#include <cerrno>
#include <vector>

#include "core/errors.h"
#include "core/text.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

/// Saving needs no right to read the folders above.
template <typename Action>
void ignore_denial(const Action& action) {
  try {
    action();
  } catch (const IoError& error) {
    if (error.error_number() != EACCES) {
      throw;
    }
  }
}

}  // namespace

bool is_file(Storage& storage, const std::string& path) {
  const std::optional<FileStatus> status = storage.status(path);
  return status && !status->is_folder;
}

bool is_folder(Storage& storage, const std::string& path) {
  const std::optional<FileStatus> status = storage.status(path);
  return status && status->is_folder;
}

bool has_version(Storage& storage, const std::string& path, const std::string& version) {
  const std::optional<FileStatus> status = storage.status(path);
  return status && status->version == version;
}

void require_range(std::uint64_t file_size, std::uint64_t offset, std::uint64_t size) {
  // Both numbers may come from a damaged file, so their sum could wrap.
  if (offset > file_size || size > file_size - offset) {
    throw CorruptError(
        fmt::format("{} bytes are needed at offset {}, but the file has only {}; check that it was copied in full",
                    size, offset, file_size));
  }
}

void read_exactly(const ReadableFile& file, std::uint64_t offset, std::span<char> out) {
  if (!out.empty()) {
    require_range(offset + file.read(offset, out), offset, out.size());
  }
}

std::string read_range(const ReadableFile& file, std::uint64_t offset, std::uint64_t size) {
  require_range(file.status().size, offset, size);
  std::string bytes(size, '\0');
  read_exactly(file, offset, bytes);
  return bytes;
}

std::string read_file(Storage& storage, const std::string& path, std::uint64_t limit) {
  const std::unique_ptr<ReadableFile> file = storage.open(path);
  const std::uint64_t size = file->status().size;
  if (size > limit) {
    throw UnsupportedError(fmt::format("{}: its {} are past the limit of {}", path, size_text(size), size_text(limit)));
  }
  return with_context([&] { return path; }, [&] { return read_range(*file, 0, size); });
}

void write_file(Storage& storage, const std::string& path, std::string_view contents, bool durable) {
  const std::unique_ptr<WritableFile> file = storage.create(path, contents.size(), durable);
  file->write(0, contents);
  file->close();
}

bool make_folders(Storage& storage, const std::string& folder, bool durable) {
  std::vector<std::string> missing;
  for (std::string path = folder;
       storage.traits().is_file_system && !path.empty() && path != "/" && !storage.status(path);
       path = folder_of(path)) {
    missing.push_back(path);
  }
  if (durable && !missing.empty()) {
    ignore_denial([&] {
      if (storage.list(folder_of(missing.back())).empty()) {
        sync_folder_name(storage, folder_of(missing.back()));
      }
    });
  }
  for (auto path = missing.rbegin(); path != missing.rend(); ++path) {
    storage.make_folder(*path);
    if (durable) {
      storage.sync_folder(folder_of(*path));
    }
  }
  return !missing.empty();
}

void sync_folder_name(Storage& storage, const std::string& folder) {
  if (storage.traits().is_file_system && !folder.empty() && folder != "/") {
    ignore_denial([&] { storage.sync_folder(folder_of(folder.substr(0, folder.find_last_not_of('/') + 1))); });
  }
}

void remove_quietly(Storage& storage, const std::string& path) noexcept {
  try {
    storage.remove(path);
  } catch (const std::exception&) {
    // The next save to this path clears what stays.
  }
}

}  // namespace tensorkeep
