#include "formats/archive/directories.h"

#include <algorithm>

#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {

bool is_macos_attributes(std::string_view name) {
  // An array of an .npz file may be called anything.
  return base_name(name).starts_with("._") && (name.starts_with("__MACOSX/") || !name.ends_with(".npy"));
}

bool begins_as_zip(std::string_view head) { return head.starts_with("PK\3\4") || head.starts_with("PK\5\6"); }

bool begins_as_tar(std::string_view head) {
  constexpr std::size_t kMagicOffset = 257;
  return head.size() > kMagicOffset && head.substr(kMagicOffset).starts_with("ustar");
}

bool begins_as_gzip(std::string_view head) { return head.starts_with("\x1f\x8b\x08"); }

std::string read_file_head(const ReadableFile& file) {
  constexpr std::uint64_t kHeadBytes = 4096;
  return read_range(file, 0, std::min(file.status().size, kHeadBytes));
}

}  // namespace tensorkeep
