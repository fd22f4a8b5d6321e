#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/storage.h"

/// The lists of files in archives. Folders and symbolic links are left out.
namespace tensorkeep {

struct ArchiveEntry {
  /// As the archive spells it.
  std::string name;
  /// Where its bytes lie in the archive.
  std::uint64_t offset = 0;
  std::uint64_t stored_size = 0;
  /// Once inflated.
  std::uint64_t size = 0;
  bool is_deflated = false;
  std::optional<std::uint32_t> crc{};
  /// Why it cannot be read. The message names no file.
  std::exception_ptr defect{};
};

/// Reads the directory of a zip archive and the header of each member.
std::vector<ArchiveEntry> read_zip_directory(const ReadableFile& file);

/// For recognising what a zip archive holds: the names of its members, less those that macOS adds. If the directory
/// cannot be read, the name of the first member. None if `head`, the file's start, is not that of a zip archive.
std::vector<std::string> zip_names(const ReadableFile& file, std::string_view head);

/// Reads the header of each member of a tar archive.
std::vector<ArchiveEntry> read_tar_directory(const ReadableFile& file);

/// Whether a member's name is that of a file which macOS adds to archives, to hold the attributes of another.
bool is_macos_attributes(std::string_view name);

/// Whether a file that starts with `head` is a zip archive, a tar archive, or compressed with gzip.
bool begins_as_zip(std::string_view head);
bool begins_as_tar(std::string_view head);
bool begins_as_gzip(std::string_view head);

/// The first bytes of a file, enough for any format to be recognised.
std::string read_file_head(const ReadableFile& file);

}  // namespace tensorkeep
