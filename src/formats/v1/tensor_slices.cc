#include "formats/v1/tensor_slices.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "codec/wire.h"
#include "core/crc32c.h"
#include "engine/read/catalogue.h"
#include "tensor/dtypes.h"

namespace tensorkeep::format {
namespace {

constexpr std::array kValueFields = std::to_array<ValueField>({
    {DType::kFloat32, 5, ValueField::Coding::kFixed},
    {DType::kFloat64, 6, ValueField::Coding::kFixed},
    {DType::kInt32, 7, ValueField::Coding::kVarint},
    {DType::kUInt8, 7, ValueField::Coding::kVarint},
    {DType::kInt16, 7, ValueField::Coding::kVarint},
    {DType::kInt8, 7, ValueField::Coding::kVarint},
    {DType::kQInt8, 7, ValueField::Coding::kVarint},
    {DType::kQUInt8, 7, ValueField::Coding::kVarint},
    {DType::kQInt32, 7, ValueField::Coding::kVarint},
    {DType::kUInt16, 7, ValueField::Coding::kVarint},
    {DType::kString, 8, ValueField::Coding::kBytes},
    {DType::kComplex64, 9, ValueField::Coding::kFixed},
    {DType::kInt64, 10, ValueField::Coding::kVarint},
    {DType::kBool, 11, ValueField::Coding::kVarint},
    {DType::kComplex128, 12, ValueField::Coding::kFixed},
    {DType::kFloat16, 13, ValueField::Coding::kVarint},
    // TensorFlow restores these two from V1, but cannot save them.
    {DType::kUInt32, 16, ValueField::Coding::kVarint},
    {DType::kUInt64, 17, ValueField::Coding::kVarint},
});

// SavedTensorSlices has the listing in its first entry and a SavedSlice in each of the others.
constexpr std::uint32_t kListingField = 1;
constexpr std::uint32_t kPieceField = 2;
constexpr std::uint32_t kPieceValuesField = 3;

/// The last length-delimited field `number` of a message.
std::optional<std::string_view> find_submessage(std::string_view bytes, std::uint32_t number) {
  std::optional<std::string_view> found;
  for_each_field(bytes, [&](protozero::pbf_reader& message) {
    if (message.tag_and_type() == bytes_field(number)) {
      found = get_bytes(message);
    } else {
      message.skip();
    }
  });
  return found;
}

TensorInfo decode_listed_tensor(std::string_view bytes) {
  TensorInfo info{.name = {}, .dtype = DType{}};
  for_each_field(bytes, [&](protozero::pbf_reader& message) {
    switch (message.tag_and_type()) {
      case bytes_field(1):
        info.name = get_bytes(message);
        break;
      case bytes_field(2):
        info.shape = decode_shape(get_bytes(message));
        break;
      case varint_field(3):
        info.dtype = static_cast<DType>(message.get_int32());
        break;
      case bytes_field(4):
        add_stored_slice(info, decode_slice(get_bytes(message)));
        break;
      default:
        message.skip();
    }
  });
  return info;
}

[[noreturn]] void throw_wrong_count(std::int64_t count) {
  throw CorruptError(fmt::format("a piece of it does not hold the {} values that its shape calls for", count));
}

/// Fills dense memory with exactly the expected number of elements, from fields in any of their protobuf forms.
class ValueCollector {
 public:
  ValueCollector(const ValueField& field, std::int64_t count, void* out)
      : field_(field),
        size_(element_size(field.dtype)),
        count_(count),
        next_(static_cast<char*>(out)),
        room_(count * size_) {}

  /// The payload of one length-delimited field.
  void add_payload(std::string_view bytes) {
    switch (field_.coding) {
      case ValueField::Coding::kFixed:
        std::ranges::copy(bytes, take_room(bytes.size()));
        break;
      case ValueField::Coding::kVarint:
        while (!bytes.empty()) {
          add_integer(take_varint(bytes));
        }
        break;
      case ValueField::Coding::kBytes:
        *reinterpret_cast<std::string*>(take_room(size_)) = bytes;
        break;
    }
  }

  void add_field(protozero::pbf_reader& message) {
    const bool is_fixed = field_.coding == ValueField::Coding::kFixed;
    const bool is_double = field_.dtype == DType::kFloat64 || field_.dtype == DType::kComplex128;
    const std::uint32_t tag = message.tag_and_type();
    if (tag == bytes_field(field_.number)) {
      add_payload(get_bytes(message));
    } else if (tag == varint_field(field_.number) && field_.coding == ValueField::Coding::kVarint) {
      add_integer(message.get_uint64());
    } else if (tag == fixed32_field(field_.number) && is_fixed && !is_double) {
      add_low_bytes(message.get_fixed32(), sizeof(float));
    } else if (tag == fixed64_field(field_.number) && is_fixed && is_double) {
      add_low_bytes(message.get_fixed64(), sizeof(double));
    } else {
      message.skip();
    }
  }

  void finish() const {
    if (room_ != 0) {
      throw_wrong_count(count_);
    }
  }

 private:
  char* take_room(std::size_t size) {
    if (size > room_) {
      throw_wrong_count(count_);
    }
    room_ -= size;
    next_ += size;
    return next_ - size;
  }

  void add_low_bytes(std::uint64_t value, std::size_t size) { std::memcpy(take_room(size), &value, size); }
  void add_integer(std::uint64_t value) {
    add_low_bytes(field_.dtype == DType::kBool && value != 0 ? 1 : value, size_);
  }

  const ValueField& field_;
  std::size_t size_;
  std::int64_t count_;
  char* next_;
  std::size_t room_;
};

/// The one restart point and the count of them that end a block with a single entry.
constexpr std::uint64_t kSingleEntryTail = 2 * sizeof(std::uint32_t);

/// Steps into the field `number` if it is length-delimited and runs to the end of the entry.
bool enter_last_field(ByteStream& stream, std::uint32_t number) {
  if (stream.take_varint() != bytes_field(number)) {
    return false;
  }
  const std::uint64_t size = stream.take_varint();
  return size + kSingleEntryTail == stream.remaining();
}

/// Moves from the start of a block to the first value of its only entry, or returns false.
bool seek_values(ByteStream& stream, std::string_view key, const ValueField& field) {
  if (stream.take_varint() != 0 || stream.take_varint() != key.size()) {
    return false;
  }
  const std::uint64_t value_size = stream.take_varint();
  if (stream.take(key.size()) != key || value_size + kSingleEntryTail != stream.remaining() ||
      !enter_last_field(stream, kPieceField)) {
    return false;
  }
  for (const std::uint32_t name_or_slice : {1, 2}) {
    if (stream.take_varint() != bytes_field(name_or_slice)) {
      return false;
    }
    stream.skip(stream.take_varint());
  }
  return enter_last_field(stream, kPieceValuesField) &&
         (field.coding == ValueField::Coding::kBytes || enter_last_field(stream, field.number));
}

/// Passes over the next segment's worth of values and returns how many they are; 0 if they make no sense.
std::int64_t pass_values(ByteStream& stream, const ValueField& field) {
  if (field.coding == ValueField::Coding::kBytes) {
    std::int64_t count = 0;
    for (; stream.remaining() > kSingleEntryTail && stream.uncut_size() < kSegmentBytes && count < kSegmentStrings;
         ++count) {
      if (stream.take_varint() != bytes_field(field.number)) {
        return 0;
      }
      stream.skip(stream.take_varint());
    }
    return count;
  }
  std::string_view bytes = stream.peek(std::min(kSegmentBytes, stream.remaining() - kSingleEntryTail));
  const auto ends_varint = [](char byte) { return static_cast<unsigned char>(byte) < 0x80; };
  while (!bytes.empty() && !ends_varint(bytes.back())) {
    bytes.remove_suffix(1);
  }
  const std::int64_t count = std::ranges::count_if(bytes, ends_varint);
  stream.skip(bytes.size());
  return count;
}

}  // namespace

const ValueField* value_field(DType dtype) {
  const auto* found = std::ranges::find(kValueFields, dtype, &ValueField::dtype);
  return found == kValueFields.end() ? nullptr : found;
}

std::vector<TensorInfo> decode_v1_listing(std::string_view first_block) {
  BlockCursor entry(first_block);
  const bool has_header = entry.next() && entry.key().empty();
  const std::optional<std::string_view> listing =
      has_header ? find_submessage(entry.value(), kListingField) : std::nullopt;
  if (!listing) {
    throw CorruptError("it is a table, but not a V1 checkpoint; if it is a V2 index, its name must end in '.index'");
  }
  std::vector<TensorInfo> tensors;
  for_each_field(*listing, [&](protozero::pbf_reader& message) {
    switch (message.tag_and_type()) {
      case bytes_field(1):
        tensors.push_back(decode_listed_tensor(get_bytes(message)));
        if (tensors.back().slices.empty()) {
          throw CorruptError("it lists a tensor without any piece");
        }
        break;
      case bytes_field(2):
        check_version(get_bytes(message));
        break;
      default:
        message.skip();
    }
  });
  return tensors;
}

std::string_view v1_piece_values(std::string_view entry) {
  return find_submessage(find_submessage(entry, kPieceField).value_or(""), kPieceValuesField).value_or("");
}

void decode_v1_values(const ValueField& field, std::string_view proto, std::int64_t count, void* out) {
  ValueCollector values(field, count, out);
  for_each_field(proto, [&](protozero::pbf_reader& message) { values.add_field(message); });
  values.finish();
}

std::optional<ByteRun> find_v1_plain_numbers(BlockHandle block, std::string_view key, const ValueField& field,
                                             std::int64_t count, const RangeReader& read) {
  const std::string ending = read(block.offset + block.size - kSingleEntryTail, kSingleEntryTail + kBlockTrailerBytes);
  const std::string_view trailer = std::string_view(ending).substr(kSingleEntryTail);
  const std::uint64_t size = count * element_size(field.dtype);
  ByteStream stream(read, block.offset, block.size);
  if (!is_raw_block(trailer) || !seek_values(stream, key, field) || stream.remaining() != size + kSingleEntryTail) {
    return std::nullopt;
  }
  // The block's CRC also covers the trailer's first byte. Damage around the numbers changes the CRC expected of them.
  const std::uint32_t whole = unmask_crc(load_fixed<std::uint32_t>(trailer.data() + 1));
  const std::string_view tail = std::string_view(ending).substr(0, kSingleEntryTail + 1);
  return ByteRun{stream.position(), size, crc32c_between(whole, stream.cut().crc, size, tail)};
}

std::optional<std::vector<Segment>> scan_v1_block(BlockHandle block, std::string_view key, const ValueField& field,
                                                  std::int64_t count, const RangeReader& read) {
  const std::string trailer = read(block.offset + block.size, kBlockTrailerBytes);
  ByteStream stream(read, block.offset, block.size);
  if (!is_raw_block(trailer) || !seek_values(stream, key, field)) {
    return std::nullopt;
  }
  std::uint32_t crc = stream.cut().crc;
  std::vector<Segment> segments;
  std::int64_t found = 0;
  while (stream.remaining() > kSingleEntryTail) {
    const std::int64_t passed = pass_values(stream, field);
    if (passed == 0) {
      return std::nullopt;
    }
    const ByteRun values = stream.cut();
    segments.push_back({found, passed, values});
    crc = crc32c_combine(crc, values.crc, values.size);
    found += passed;
  }
  check_block_crc(block, crc32c(stream.take(kSingleEntryTail), crc), trailer);
  if (found != count) {
    throw_wrong_count(count);
  }
  return segments;
}

void decode_v1_segment(const ValueField& field, std::string_view bytes, std::int64_t count, void* out) {
  if (field.coding == ValueField::Coding::kBytes) {
    decode_v1_values(field, bytes, count, out);
    return;
  }
  ValueCollector values(field, count, out);
  values.add_payload(bytes);
  values.finish();
}

}  // namespace tensorkeep::format
