#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>

#include "core/text.h"
#include "formats/archive/directories.h"
#include "formats/common/format_limits.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

/// Shows a file to libarchive. No exception may pass through C, so a failure waits here until libarchive has returned.
struct TarInput {
  const ReadableFile& file;
  std::uint64_t position = 0;
  std::exception_ptr failure{};
  std::array<char, 4096> buffer{};

  static la_ssize_t read(archive* /*reader*/, void* self, const void** bytes) noexcept {
    auto& input = *static_cast<TarInput*>(self);
    try {
      const std::size_t got = input.file.read(input.position, input.buffer);
      input.position += got;
      *bytes = input.buffer.data();
      return static_cast<la_ssize_t>(got);
    } catch (...) {
      input.failure = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  static la_int64_t skip(archive* /*reader*/, void* self, la_int64_t count) noexcept {
    auto& input = *static_cast<TarInput*>(self);
    const std::uint64_t skipped = std::min<std::uint64_t>(count, input.file.status().size - input.position);
    input.position += skipped;
    return static_cast<la_int64_t>(skipped);
  }
};

}  // namespace

std::vector<ArchiveEntry> read_tar_directory(const ReadableFile& file) {
  TarInput input{file};
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  archive_read_support_format_tar(reader.get());
  int result = archive_read_open2(reader.get(), &input, nullptr, TarInput::read, TarInput::skip, nullptr);

  std::vector<ArchiveEntry> entries;
  std::map<std::string, std::size_t> positions;
  limits::EntryBudget budget;
  // A warning means that a name is not in this locale's encoding, and then it comes as stored.
  const auto succeeded = [&] { return result == ARCHIVE_OK || result == ARCHIVE_WARN; };
  for (archive_entry* header = nullptr; succeeded();) {
    result = archive_read_next_header(reader.get(), &header);
    const char* name = succeeded() ? archive_entry_pathname(header) : nullptr;
    if (name == nullptr) {
      continue;
    }
    ArchiveEntry entry{name, static_cast<std::uint64_t>(archive_filter_bytes(reader.get(), 0))};
    entry.size = entry.stored_size = archive_entry_size(header);
    budget.add(entry.name.size());
    const char* target = archive_entry_hardlink(header);
    if (const auto original = target == nullptr ? positions.end() : positions.find(target);
        original != positions.end()) {
      entry = entries[original->second];
      entry.name = name;
    } else if (target != nullptr || archive_entry_filetype(header) != AE_IFREG) {
      continue;
    } else if (archive_entry_sparse_count(header) > 0) {
      entry.defect =
          std::make_exception_ptr(UnsupportedError("it is stored as a sparse file; unpack the archive first"));
    }
    positions[entry.name] = entries.size();
    entries.push_back(std::move(entry));
  }
  if (input.failure) {
    std::rethrow_exception(input.failure);
  }
  // libarchive also ends without complaint where a file is cut between two members, before the closing zeros.
  if (result != ARCHIVE_EOF || archive_filter_bytes(reader.get(), 0) == archive_read_header_position(reader.get())) {
    throw CorruptError(fmt::format("its tar archive is damaged or cut short{}; check that it was copied in full",
                                   entries.empty() ? "" : " in or after " + quote(entries.back().name)));
  }
  return entries;
}

}  // namespace tensorkeep
