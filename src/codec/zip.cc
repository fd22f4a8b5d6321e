#include "codec/zip.h"

#include <isa-l/crc.h>

#include "codec/wire.h"

namespace tensorkeep::format {
namespace {

constexpr std::uint16_t kZip64Version = 45;
constexpr std::uint16_t kZipMadeOnUnix = 3 << 8 | kZip64Version;
constexpr std::uint16_t kZip64FieldId = 1;
/// Stands in a field whose value is in a ZIP64 record.
constexpr std::uint32_t kInZip64 = 0xffffffff;

/// Little-endian fields, each as wide as its type.
template <typename... Numbers>
std::string zip_fields(Numbers... numbers) {
  std::string bytes;
  (append_fixed(bytes, numbers), ...);
  return bytes;
}

/// The run of fields that a member's header and its entry in the directory share.
std::string zip_member_fields(std::string_view name, std::uint32_t crc, std::string_view extra) {
  constexpr std::uint16_t kCrcFollowsAndNameIsUtf8 = 1 << 3 | 1 << 11;
  constexpr std::uint16_t kStored = 0;
  constexpr std::uint16_t kMidnight = 0;
  constexpr std::uint16_t kFirstDayOf1980 = 1 << 5 | 1;
  return zip_fields(kZip64Version, kCrcFollowsAndNameIsUtf8, kStored, kMidnight, kFirstDayOf1980, crc, kInZip64,
                    kInZip64, static_cast<std::uint16_t>(name.size()), static_cast<std::uint16_t>(extra.size()));
}

}  // namespace

void ZipEncoder::add_member(std::string_view name, std::uint64_t size, const std::function<void()>& fill) {
  const std::string sizes = zip_fields(kZip64FieldId, std::uint16_t{16}, size, size);
  const std::string sizes_and_offset = zip_fields(kZip64FieldId, std::uint16_t{24}, size, size, offset_);
  emit("PK\3\4" + zip_member_fields(name, 0, sizes).append(name).append(sizes));
  crc_ = 0;
  fill();
  emit("PK\7\x08" + zip_fields(crc_, size, size));

  constexpr std::uint16_t kNone = 0;
  constexpr std::uint32_t kPlainFileMode = 0100644U << 16U;
  directory_ += "PK\1\2" + zip_fields(kZipMadeOnUnix) + zip_member_fields(name, crc_, sizes_and_offset);
  // Its comment, its disk and its internal attributes come first.
  directory_ += zip_fields(kNone, kNone, kNone, kPlainFileMode, kInZip64).append(name).append(sizes_and_offset);
  ++members_;
}

void ZipEncoder::append(std::string_view contents) {
  crc_ = crc32_gzip_refl(crc_, reinterpret_cast<const unsigned char*>(contents.data()), contents.size());
  emit(contents);
}

void ZipEncoder::finish() {
  const std::uint64_t start = offset_;
  const std::uint64_t size = directory_.size();
  constexpr std::uint32_t kFirstDisk = 0;
  constexpr std::uint16_t kNoComment = 0;
  // NumPy knows an archive with no members by the classic end record at its very start.
  if (members_ == 0) {
    emit("PK\5\6" + zip_fields(kFirstDisk, std::uint32_t{0}, std::uint32_t{0}, std::uint32_t{0}, kNoComment));
    return;
  }
  emit(directory_);
  const std::string end =
      zip_fields(kZipMadeOnUnix, kZip64Version, kFirstDisk, kFirstDisk, members_, members_, size, start);
  emit("PK\6\6" + zip_fields(std::uint64_t{end.size()}) + end);
  emit("PK\6\7" + zip_fields(kFirstDisk, start + size, std::uint32_t{1}));
  emit("PK\5\6" + zip_fields(kFirstDisk, kInZip64, kInZip64, kInZip64, kNoComment));
}

void ZipEncoder::emit(std::string_view bytes) {
  put_(bytes);
  offset_ += bytes.size();
}

}  // namespace tensorkeep::format
