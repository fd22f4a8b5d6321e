#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codec/table.h"
#include "engine/read/catalogue.h"

/// The header of a safetensors file, and the JSON index of several. docs/safetensors.md describes the checksums.
namespace tensorkeep::format {

/// The key that no tensor may have.
constexpr std::string_view kSafetensorsMetadataKey = "__metadata__";

/// The format's word for `dtype`, such as "F32", if it has one. A quantized type gets that of its plain integer.
std::optional<std::string_view> safetensors_dtype(DType dtype);

struct SafetensorsEntry {
  TensorInfo info;
  /// Piece::file is left 0.
  Piece piece{};
  /// Why it can be listed but not read, or null.
  std::exception_ptr defect{};
};

struct SafetensorsHeader {
  /// Sorted by name. Offsets count from the start of the file.
  std::vector<SafetensorsEntry> entries;
  /// The CRC of the header, which covers those of the data and so stands for the whole file. Nothing if another
  /// program wrote the file.
  std::optional<std::uint32_t> header_crc{};
  /// Less what tensorkeep writes into every file.
  std::map<std::string, std::string> metadata{};
  /// How far the file goes on after its last tensor, which the format forbids.
  std::uint64_t surplus_bytes = 0;
};

/// What the first bytes of a file suggest: safetensors, safetensors that tensorkeep wrote, or a JSON object.
bool starts_like_safetensors(std::string_view head);
bool starts_with_our_checksum(std::string_view head);
bool starts_like_json(std::string_view head);

/// Throws CorruptError unless the header is sound and its tensors tile the data. The data may be cut short.
SafetensorsHeader read_safetensors_header(std::uint64_t file_size, const RangeReader& read);

/// One tensor, as a header is to describe it. What it points to must outlive the encoding.
struct SafetensorsRecord {
  std::string_view name;
  DType dtype = DType::kFloat32;
  const Shape* shape = nullptr;
  /// As write_raw returns them. They may be left out to learn the header's size, which does not depend on them.
  Checksums checksums{};
};

struct EncodedSafetensorsHeader {
  /// All that precedes the data.
  std::string bytes;
  std::uint32_t header_crc = 0;
};

/// For tensors whose data follows back to back in the order given. Throws UnsupportedError past the limit on its size,
/// and InvalidArgumentError for metadata that is not UTF-8 or has a reserved key.
EncodedSafetensorsHeader encode_safetensors_header(std::span<const SafetensorsRecord> records,
                                                   const std::map<std::string, std::string>& metadata = {});

struct SafetensorsIndex {
  struct Shard {
    /// Relative to the index's folder, and never outside it.
    std::string file;
    /// Sorted.
    std::vector<std::string> tensors{};
    /// What the shard's SafetensorsHeader::header_crc was when the index was written.
    std::optional<std::uint32_t> header_crc{};
  };

  /// Sorted by file. None is empty, and no tensor is in two.
  std::vector<Shard> shards;
};

/// Whether `file` is a relative path that stays within its folder.
bool may_name_safetensors_shard(std::string_view file);

/// Throws CorruptError if the text is malformed, repeats a tensor, or names a file outside its folder.
SafetensorsIndex decode_safetensors_index(std::string_view json);

/// Every shard must have a header CRC. `data_bytes` is the size of all tensors together. Throws UnsupportedError past
/// the limit on its size.
std::string encode_safetensors_index(const SafetensorsIndex& index, std::uint64_t data_bytes);

/// CRCs as eight hexadecimal digits each, and back. Parsing throws CorruptError.
std::string crcs_to_text(std::span<const std::uint32_t> crcs);
std::vector<std::uint32_t> crcs_from_text(std::string_view text);

}  // namespace tensorkeep::format
