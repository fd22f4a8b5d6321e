#include <fmt/core.h>
#include <minizip/unzip.h>

#include <algorithm>
#include <functional>
#include <memory>

#include "codec/wire.h"
#include "engine/read/catalogue.h"
#include "formats/archive/directories.h"
#include "formats/common/format_limits.h"
#include "formats/common/header_reader.h"

namespace tensorkeep {
namespace {

/// The sizes of an entry of the directory without its texts, of the end record, and of that with ZIP64's two.
constexpr std::uint64_t kEntryBytes = 46;
constexpr std::uint64_t kEndBytes = 22;
constexpr std::uint64_t kMostEndBytes = 98;

/// Shows a file to minizip. No exception may pass through C, so a failure waits here until minizip has returned.
struct ZipInput {
  HeaderReader reader;
  std::uint64_t position = 0;
  std::exception_ptr failure{};

  zlib_filefunc64_def functions() {
    zlib_filefunc64_def table{};
    table.opaque = this;
    table.zopen64_file = [](voidpf self, const void*, int) { return self; };
    table.zclose_file = [](voidpf, voidpf) { return 0; };
    table.zerror_file = [](voidpf, voidpf) { return 1; };
    table.ztell64_file = [](voidpf self, voidpf) -> ZPOS64_T { return static_cast<ZipInput*>(self)->position; };
    table.zread_file = [](voidpf self, voidpf, void* out, uLong size) -> uLong {
      return static_cast<ZipInput*>(self)->read({static_cast<char*>(out), size});
    };
    table.zseek64_file = [](voidpf self, voidpf, ZPOS64_T offset, int origin) -> long {
      auto& input = *static_cast<ZipInput*>(self);
      const std::uint64_t from = origin == ZLIB_FILEFUNC_SEEK_CUR ? input.position : 0;
      input.position = (origin == ZLIB_FILEFUNC_SEEK_END ? input.reader.size() : from) + offset;
      return 0;
    };
    return table;
  }

  std::size_t read(std::span<char> out) noexcept {
    if (failure || position >= reader.size()) {
      return 0;
    }
    out = out.first(std::min<std::uint64_t>(out.size(), reader.size() - position));
    try {
      reader.read(position, out);
    } catch (...) {
      failure = std::current_exception();
      return 0;
    }
    position += out.size();
    return out.size();
  }

  void require(bool succeeded, std::string_view otherwise) const {
    if (failure) {
      std::rethrow_exception(failure);
    }
    if (!succeeded) {
      throw CorruptError(otherwise);
    }
  }
};

using ZipVisitor =
    std::function<void(HeaderReader& reader, std::uint64_t position, const unz_file_info64& info, std::string name)>;

void for_each_zip_member(const ReadableFile& file, const ZipVisitor& visit) {
  ZipInput input{HeaderReader(file)};
  zlib_filefunc64_def functions = input.functions();
  const std::unique_ptr<void, int (*)(unzFile)> zip(unzOpen2_64("", &functions), unzClose);
  // minizip cannot tell an archive that is nothing but its end record from one that has none.
  if (!zip && input.reader.size() >= kEndBytes &&
      input.reader.read(0, kEndBytes).starts_with(std::string("PK\5\6") + std::string(16, 0))) {
    return;
  }
  input.require(zip != nullptr,
                "it begins as a zip archive, but the directory at its end is missing or damaged; check that it was "
                "copied in full");
  unz_global_info64 archive{};
  unzGetGlobalInfo64(zip.get(), &archive);
  limits::EntryBudget budget;
  std::string name(UINT16_MAX + 1, '\0');
  std::uint64_t directory_end = 0;
  for (std::uint64_t index = 0; index < archive.number_entry; ++index) {
    unz_file_info64 info{};
    const bool is_read =
        (index == 0 ? unzGoToFirstFile(zip.get()) : unzGoToNextFile(zip.get())) == UNZ_OK &&
        unzGetCurrentFileInfo64(zip.get(), &info, name.data(), name.size(), nullptr, 0, nullptr, 0) == UNZ_OK;
    input.require(is_read, "the directory of its zip archive is damaged");
    budget.add(info.size_filename);
    directory_end =
        unzGetOffset64(zip.get()) + kEntryBytes + info.size_filename + info.size_file_extra + info.size_file_comment;
    const bool is_link = info.version >> 8U == 3 && (info.external_fa >> 16U & 0170000U) == 0120000U;
    if (info.size_filename > 0 && name[info.size_filename - 1] != '/' && !is_link) {
      visit(input.reader, unzGetOffset64(zip.get()), info, name.substr(0, info.size_filename));
    }
  }
  input.require(true, "");
  const std::uint64_t size = input.reader.size();
  if (directory_end + kMostEndBytes < size && input.reader.read(size - kEndBytes, 4) == "PK\5\6") {
    throw UnsupportedError(
        "it is several zip archives in a row, as from saving to one open file again and again, and reading one would "
        "leave the others out");
  }
}

/// Fills in the sizes of the member whose entry in the directory is at `position`, and where its bytes start.
/// The minizip of Debian 12 misses the ZIP64 fields that hold them in an archive of more than 4 GiB.
void place_zip_member(HeaderReader& reader, std::uint64_t position, const unz_file_info64& info, ArchiveEntry& entry) {
  constexpr std::uint64_t kSizesAt = 20;
  constexpr std::uint64_t kZip64FieldId = 1;
  ByteCursor fields(reader, position + kSizesAt);
  entry.stored_size = fields.take_number(4);
  entry.size = fields.take_number(4);
  fields.skip(14);  // The lengths of its texts, its disk and its attributes.
  std::uint64_t header_at = fields.take_number(4);
  fields.skip(info.size_filename);
  for (ByteCursor extras = fields.take_part(info.size_file_extra); extras.left() >= 4;) {
    const std::uint64_t id = extras.take_number(2);
    ByteCursor extra = extras.take_part(extras.take_number(2));
    for (std::uint64_t* number : {&entry.size, &entry.stored_size, &header_at}) {
      *number = id == kZip64FieldId && *number == UINT32_MAX ? extra.take_number(8) : *number;
    }
  }

  ByteCursor header(reader, header_at);
  const bool has_signature = header.take_bytes(26).starts_with("PK\3\4");
  const std::uint64_t name_bytes = header.take_number(2);
  const std::uint64_t extra_bytes = header.take_number(2);
  if (!has_signature || header.take_bytes(name_bytes) != entry.name || entry.size > INT64_MAX ||
      (!entry.is_deflated && entry.stored_size != entry.size)) {
    throw CorruptError("its header in the zip archive is damaged");
  }
  header.skip(extra_bytes);
  entry.offset = header.take_part(entry.stored_size).position();
}

void require_known_encoding(const unz_file_info64& info) {
  if ((info.flag & 1U) != 0) {
    throw UnsupportedError("it is encrypted; unpack the archive with its password");
  }
  if (info.compression_method != 0 && info.compression_method != Z_DEFLATED) {
    throw UnsupportedError(
        fmt::format("it is compressed by zip method {}, and tensorkeep reads only deflate; unpack the archive first",
                    info.compression_method));
  }
}

}  // namespace

std::vector<ArchiveEntry> read_zip_directory(const ReadableFile& file) {
  std::vector<ArchiveEntry> entries;
  std::uint64_t total = 0;
  for_each_zip_member(file,
                      [&](HeaderReader& reader, std::uint64_t position, const unz_file_info64& info, std::string name) {
                        ArchiveEntry entry{.name = std::move(name),
                                           .is_deflated = info.compression_method != 0,
                                           .crc = static_cast<std::uint32_t>(info.crc)};
                        try {
                          place_zip_member(reader, position, info, entry);
                          entry.defect = format::defect_of([&] { require_known_encoding(info); });
                        } catch (const CorruptError&) {
                          entry.defect = std::current_exception();
                        }
                        total += entry.defect ? 0 : entry.size;
                        limits::require_modest_expansion(file.status().size, total);
                        entries.push_back(std::move(entry));
                      });
  return entries;
}

std::vector<std::string> zip_names(const ReadableFile& file, std::string_view head) {
  constexpr std::size_t kNameOffset = 30;
  std::vector<std::string> names;
  try {
    if (begins_as_zip(head)) {
      for_each_zip_member(file, [&](HeaderReader&, std::uint64_t, const unz_file_info64&, std::string name) {
        names.push_back(std::move(name));
      });
    }
  } catch (const IoError&) {
    throw;
  } catch (const Error&) {
    const bool has_name = head.size() > kNameOffset;
    return {std::string(has_name ? head.substr(kNameOffset, format::load_fixed<std::uint16_t>(&head[kNameOffset - 4]))
                                 : "")};
  }
  std::erase_if(names, is_macos_attributes);
  return names;
}

}  // namespace tensorkeep
