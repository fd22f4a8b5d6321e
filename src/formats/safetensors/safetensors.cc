#include "formats/safetensors/safetensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "codec/json_walk.h"
#include "codec/wire.h"
#include "core/crc32c.h"
#include "core/limits.h"
#include "core/memory.h"
#include "core/text.h"
#include "formats/safetensors/packed_floats.h"
#include "tensor/box.h"

namespace tensorkeep::format {
namespace {

struct SafetensorsDType {
  DType dtype;
  std::string_view word;
};

/// A word stands for the first dtype that has it.
constexpr std::array kSafetensorsDTypes = std::to_array<SafetensorsDType>({
    {DType::kFloat32, "F32"},
    {DType::kFloat64, "F64"},
    {DType::kFloat16, "F16"},
    {DType::kBFloat16, "BF16"},
    {DType::kInt8, "I8"},
    {DType::kInt16, "I16"},
    {DType::kInt32, "I32"},
    {DType::kInt64, "I64"},
    {DType::kUInt8, "U8"},
    {DType::kUInt16, "U16"},
    {DType::kUInt32, "U32"},
    {DType::kUInt64, "U64"},
    {DType::kBool, "BOOL"},
    {DType::kComplex64, "C64"},
    {DType::kFloat8E5M2, "F8_E5M2"},
    {DType::kFloat8E4M3Fn, "F8_E4M3"},
    {DType::kFloat8E4M3Fnuz, "F8_E4M3FNUZ"},
    {DType::kFloat8E5M2Fnuz, "F8_E5M2FNUZ"},
    {DType::kFloat8E8M0Fnu, "F8_E8M0"},
    {DType::kFloat6E2M3Fn, "F6_E2M3"},
    {DType::kFloat6E3M2Fn, "F6_E3M2"},
    {DType::kFloat4E2M1Fn, "F4"},
    {DType::kQInt8, "I8"},
    {DType::kQInt16, "I16"},
    {DType::kQInt32, "I32"},
    {DType::kQUInt8, "U8"},
    {DType::kQUInt16, "U16"},
});

constexpr std::size_t kHeaderLengthBytes = sizeof(std::uint64_t);
constexpr std::size_t kCrcDigits = 8;
/// Hugging Face's transformers refuses metadata that does not say which framework a file is for.
constexpr std::string_view kUsualFramework = "pt";
constexpr std::string_view kOwnKeys = "tensorkeep.";
constexpr std::string_view kDataCrcKey = "tensorkeep.data_crc32c";

/// A program that rewrites a file may copy its metadata, and with it checksums that no longer hold. So a header counts
/// as ours by two tabs that no other writer puts there. Either is enough, so one damaged place cannot hide the checks.
constexpr std::string_view kChecksummedOpening = "{\"__metadata__\":\t{\"tensorkeep.header_crc32c\":\"";
constexpr std::string_view kChecksummedClosing = "}\t}";
constexpr std::size_t kHeaderCrcOffset = kHeaderLengthBytes + kChecksummedOpening.size();

static_assert(kChunkBytes == 256 << 10 && kLargePieceBytes == 4 << 20, "files that exist depend on both");

std::size_t stored_crc_count(std::uint64_t size) { return size > kLargePieceBytes ? chunk_count(size) : 1; }

/// The CRC of the length and the JSON, without the digits that hold it.
std::uint32_t header_crc_of(std::string_view header) {
  return crc32c(header.substr(kHeaderCrcOffset + kCrcDigits), crc32c(header.substr(0, kHeaderCrcOffset)));
}

std::optional<std::uint32_t> verified_header_crc(std::string_view header) {
  const std::string_view json = header.substr(kHeaderLengthBytes);
  const bool closes_checksummed = json.substr(0, json.find_last_not_of(' ') + 1).ends_with(kChecksummedClosing) &&
                                  json.find(kDataCrcKey) != std::string_view::npos;
  if (!json.starts_with(kChecksummedOpening) && !closes_checksummed) {
    return std::nullopt;
  }
  if (header.size() >= kHeaderCrcOffset + kCrcDigits) {
    if (const std::uint32_t header_crc = header_crc_of(header);
        header.substr(kHeaderCrcOffset, kCrcDigits) == crcs_to_text({&header_crc, 1})) {
      return header_crc;
    }
  }
  throw CorruptError("its header fails its checksum");
}

/// Gathers entries from the values of a header. Their offsets count from the start of the data.
class SafetensorsHeaderParser {
 public:
  SafetensorsHeader parse(std::string_view json) {
    walk_json(json, [this](const JsonValue& value) { meet(value); });
    finish_entry();
    return std::move(header_);
  }

  const std::string& data_crcs() const { return data_crcs_; }

 private:
  using Kind = JsonValue::Kind;

  struct Fields {
    std::string name;
    std::optional<std::string> dtype{};
    std::optional<Shape> shape{};
    std::optional<Shape> offsets{};
  };

  void meet(const JsonValue& value) {
    if (value.path.empty()) {
      if (value.kind != Kind::kObject) {
        throw CorruptError("its header is not a JSON object");
      }
    } else if (value.path[0] == kSafetensorsMetadataKey) {
      meet_metadata(value);
    } else if (value.path.size() == 1) {
      finish_entry();
      fields_ = Fields{value.path[0]};
      require(value.kind == Kind::kObject, "its entry is not an object");
    } else if (value.path[1] == "dtype") {
      require(value.kind == Kind::kText && !fields_->dtype, "it must have one dtype, which is text");
      fields_->dtype = value.text;
    } else if (value.path[1] == "shape") {
      meet_numbers(value, fields_->shape);
    } else if (value.path[1] == "data_offsets") {
      meet_numbers(value, fields_->offsets);
    }
  }

  void meet_metadata(const JsonValue& value) {
    if (value.path.size() == 1 && (value.kind == Kind::kObject || value.kind == Kind::kNull)) {
      return;
    }
    if (value.path.size() == 1 || value.kind != Kind::kText) {
      throw CorruptError("its metadata is not a map from text to text");
    }
    const std::string& key = value.path[1];
    if (key == kDataCrcKey) {
      data_crcs_ = value.text;
    } else if (!key.starts_with(kOwnKeys) && (key != "format" || value.text != kUsualFramework)) {
      header_.metadata[key] = value.text;
    }
  }

  void meet_numbers(const JsonValue& value, std::optional<Shape>& numbers) const {
    constexpr std::string_view kRule = "it must have one shape and one data_offsets, each a list of whole numbers";
    if (value.path.size() == 2) {
      require(value.kind == Kind::kArray && !numbers, kRule);
      numbers.emplace();
      return;
    }
    require(value.kind == Kind::kWholeNumber && value.number <= std::numeric_limits<std::int64_t>::max(), kRule);
    if (numbers->size() == limits::kRank) {
      throw UnsupportedError(
          fmt::format("tensor {}: its rank is past the limit of {}", quote(fields_->name), limits::kRank));
    }
    numbers->push_back(static_cast<std::int64_t>(value.number));
  }

  void finish_entry() {
    if (!fields_) {
      return;
    }
    require(fields_->dtype && fields_->shape && fields_->offsets, "it lacks a dtype, a shape or data_offsets");
    const Shape& offsets = *fields_->offsets;
    require(offsets.size() == 2 && offsets[0] <= offsets[1], "its data_offsets are not a start and an end");
    const Piece piece{.offset = static_cast<std::uint64_t>(offsets[0]),
                      .size = static_cast<std::uint64_t>(offsets[1] - offsets[0])};
    SafetensorsEntry entry{{fields_->name, DType{}, std::move(*fields_->shape), {}, piece.size}, piece};
    const auto* known = std::ranges::find(kSafetensorsDTypes, *fields_->dtype, &SafetensorsDType::word);
    if (known == kSafetensorsDTypes.end()) {
      entry.defect = std::make_exception_ptr(
          UnsupportedError(fmt::format("tensorkeep cannot read the dtype {}", quote(*fields_->dtype))));
    } else {
      entry.info.dtype = known->dtype;
    }
    require_size(entry);
    entry.info.bytes = entry.defect ? piece.size : byte_size(entry.info.dtype, entry.info.shape);
    header_.entries.push_back(std::move(entry));
  }

  void require_size(const SafetensorsEntry& entry) const {
    std::optional<std::uint64_t> needed;
    try {
      element_count(entry.info.shape);
      needed = entry.defect ? entry.piece.size : stored_size(entry.info.dtype, entry.info.shape);
    } catch (const InvalidArgumentError& error) {
      require(false, error.what());
    }
    require(needed.has_value(), "its values end within a byte");
    if (needed != entry.piece.size) {
      require(false, fmt::format("{} {} takes {} bytes, but its data_offsets span {}", dtype_name(entry.info.dtype),
                                 shape_text(entry.info.shape), needed.value_or(0), entry.piece.size));
    }
  }

  void require(bool holds, std::string_view otherwise) const {
    if (!holds) {
      throw CorruptError(fmt::format("tensor {}: {}", quote(fields_->name), otherwise));
    }
  }

  SafetensorsHeader header_;
  std::optional<Fields> fields_;
  std::string data_crcs_;
};

/// The entries must be in the order of the header.
void attach_data_crcs(std::span<SafetensorsEntry> entries, std::span<const std::uint32_t> crcs) {
  for (SafetensorsEntry& entry : entries) {
    const std::size_t count = stored_crc_count(entry.piece.size);
    if (count > crcs.size()) {
      throw CorruptError(fmt::format("tensor {}: its checksums are missing", quote(entry.info.name)));
    }
    Checksums& checksums = entry.piece.checksums;
    if (count > 1) {
      checksums.chunks.assign(crcs.begin(), crcs.begin() + count);
    }
    checksums.whole = count > 1 ? combine_chunks(checksums.chunks, entry.piece.size) : crcs[0];
    crcs = crcs.subspan(count);
  }
}

/// Returns where the last tensor ends.
std::uint64_t require_tiled_data(std::span<const SafetensorsEntry> entries) {
  std::vector<const SafetensorsEntry*> by_offset;
  by_offset.reserve(entries.size());
  for (const SafetensorsEntry& entry : entries) {
    by_offset.push_back(&entry);
  }
  std::ranges::sort(by_offset, {}, [](const auto* entry) { return std::pair(entry->piece.offset, entry->piece.size); });
  std::uint64_t end = 0;
  for (const SafetensorsEntry* entry : by_offset) {
    if (entry->piece.offset != end) {
      throw CorruptError(fmt::format("tensor {}: its data starts at {}, but what comes before it ends at {}",
                                     quote(entry->info.name), entry->piece.offset, end));
    }
    end += entry->piece.size;
  }
  return end;
}

std::uint64_t read_header_length(std::uint64_t file_size, const RangeReader& read) {
  if (file_size < kHeaderLengthBytes) {
    throw CorruptError(fmt::format("it has {}, too few for safetensors", counted(file_size, "byte")));
  }
  const auto length = load_fixed<std::uint64_t>(read(0, kHeaderLengthBytes).data());
  if (length > file_size - kHeaderLengthBytes) {
    throw CorruptError(
        length > limits::kSafetensorsHeaderBytes
            ? "it does not start like safetensors"
            : fmt::format("its header needs {} bytes, but the file has only {}; check that it was copied "
                          "in full",
                          kHeaderLengthBytes + length, file_size));
  }
  if (length > limits::kSafetensorsHeaderBytes) {
    throw UnsupportedError(
        fmt::format("its header of {} bytes is past the limit of {}", length, limits::kSafetensorsHeaderBytes));
  }
  return length;
}

std::string data_crcs_text(std::span<const SafetensorsRecord> records) {
  std::string text;
  for (const SafetensorsRecord& record : records) {
    const Checksums& checksums = record.checksums;
    if (!checksums.whole) {
      text.append(kCrcDigits * stored_crc_count(stored_size(record.dtype, *record.shape).value()), '0');
    } else {
      text += checksums.chunks.empty() ? crcs_to_text({&*checksums.whole, 1}) : crcs_to_text(checksums.chunks);
    }
  }
  return text;
}

}  // namespace

std::optional<std::string_view> safetensors_dtype(DType dtype) {
  const auto* found = std::ranges::find(kSafetensorsDTypes, dtype, &SafetensorsDType::dtype);
  return found == kSafetensorsDTypes.end() ? std::nullopt : std::optional(found->word);
}

bool starts_like_safetensors(std::string_view head) {
  // The high half of the header's length, and the brace that opens it.
  return head.size() > kHeaderLengthBytes && head.substr(4).starts_with(std::string_view("\0\0\0\0{", 5));
}

bool starts_with_our_checksum(std::string_view head) {
  return starts_like_safetensors(head) && head.substr(kHeaderLengthBytes).starts_with(kChecksummedOpening);
}

bool starts_like_json(std::string_view head) {
  const std::size_t first = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return first != std::string_view::npos && head[first] == '{' && !starts_like_safetensors(head);
}

SafetensorsHeader read_safetensors_header(std::uint64_t file_size, const RangeReader& read) {
  const std::uint64_t data_start = kHeaderLengthBytes + read_header_length(file_size, read);
  const std::string bytes = read(0, data_start);
  const std::optional<std::uint32_t> header_crc = verified_header_crc(bytes);
  SafetensorsHeaderParser parser;
  SafetensorsHeader header = parser.parse(std::string_view(bytes).substr(kHeaderLengthBytes));
  header.surplus_bytes = file_size - data_start - std::min(require_tiled_data(header.entries), file_size - data_start);
  if (header_crc) {
    header.header_crc = header_crc;
    attach_data_crcs(header.entries, crcs_from_text(parser.data_crcs()));
  }
  for (SafetensorsEntry& entry : header.entries) {
    entry.piece.offset += data_start;
  }
  const auto name_of = [](const SafetensorsEntry& entry) -> const std::string& { return entry.info.name; };
  if (!std::ranges::is_sorted(header.entries, {}, name_of)) {
    std::ranges::sort(header.entries, {}, name_of);
  }
  if (const auto twice = std::ranges::adjacent_find(header.entries, {}, name_of); twice != header.entries.end()) {
    throw CorruptError(fmt::format("tensor {}: it is listed more than once", quote(twice->info.name)));
  }
  return header;
}

EncodedSafetensorsHeader encode_safetensors_header(std::span<const SafetensorsRecord> records,
                                                   const std::map<std::string, std::string>& metadata) {
  std::string bytes(kHeaderLengthBytes, '\0');
  bytes += fmt::format(R"({}{:08}","{}":"{}")", kChecksummedOpening, 0, kDataCrcKey, data_crcs_text(records));
  bytes += metadata.contains("format") ? "" : fmt::format(R"(,"format":"{}")", kUsualFramework);
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(kOwnKeys) || !is_utf8(key) || !is_utf8(value)) {
      throw InvalidArgumentError(fmt::format("the metadata {} is reserved, or is not UTF-8", quote(key)));
    }
    bytes += fmt::format(",{}:{}", json_string(key), json_string(value));
  }
  std::uint64_t offset = 0;
  for (const SafetensorsRecord& record : records) {
    std::string sizes;
    for (const std::int64_t size : *record.shape) {
      sizes.append(sizes.empty() ? "" : ",").append(std::to_string(size));
    }
    const std::uint64_t end = offset + stored_size(record.dtype, *record.shape).value();
    bytes += fmt::format(R"(}},{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}])", json_string(record.name),
                         safetensors_dtype(record.dtype).value(), sizes, offset, end);
    offset = end;
  }
  bytes += kChecksummedClosing;
  bytes.resize(round_up(bytes.size(), sizeof(std::uint64_t)), ' ');

  const std::uint64_t length = bytes.size() - kHeaderLengthBytes;
  if (length > limits::kSafetensorsHeaderBytes) {
    throw UnsupportedError(fmt::format("a header of {} bytes is past the format's limit of {}; use more shards", length,
                                       limits::kSafetensorsHeaderBytes));
  }
  std::memcpy(bytes.data(), &length, sizeof length);
  const std::uint32_t header_crc = header_crc_of(bytes);
  bytes.replace(kHeaderCrcOffset, kCrcDigits, crcs_to_text({&header_crc, 1}));
  return {std::move(bytes), header_crc};
}

std::string crcs_to_text(std::span<const std::uint32_t> crcs) {
  std::string text;
  for (const std::uint32_t crc : crcs) {
    text += fmt::format("{:08x}", crc);
  }
  return text;
}

std::vector<std::uint32_t> crcs_from_text(std::string_view text) {
  if (text.size() % kCrcDigits != 0 || text.find_first_not_of("0123456789abcdef") != std::string_view::npos) {
    throw CorruptError("its checksums are malformed");
  }
  std::vector<std::uint32_t> crcs(text.size() / kCrcDigits);
  for (std::uint32_t& crc : crcs) {
    std::from_chars(text.data(), text.data() + kCrcDigits, crc, 16);
    text.remove_prefix(kCrcDigits);
  }
  return crcs;
}

}  // namespace tensorkeep::format
