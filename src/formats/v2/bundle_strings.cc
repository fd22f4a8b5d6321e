#include "formats/v2/bundle_strings.h"

#include <algorithm>
#include <array>

#include "codec/wire.h"
#include "core/crc32c.h"
#include "core/memory.h"

namespace tensorkeep::format {
namespace {

constexpr std::size_t kCheckBytes = sizeof(std::uint32_t);

[[noreturn]] void throw_damaged_strings() {
  throw CorruptError("its bytes fail their checksum, so the file is damaged");
}

template <typename Number>
std::string number_bytes(Number value, bool big_endian = false) {
  std::string bytes;
  append_fixed(bytes, value);
  if (big_endian) {
    std::ranges::reverse(bytes);
  }
  return bytes;
}

/// A string's length is stored as a varint, but enters the CRC as the narrowest fixed number that holds it.
std::uint32_t hash_length(std::uint64_t length, bool big_endian, std::uint32_t crc) {
  return crc32c(length > UINT32_MAX ? number_bytes(length, big_endian)
                                    : number_bytes(static_cast<std::uint32_t>(length), big_endian),
                crc);
}

/// Takes the stored check of all that `crc` covers so far, which itself enters the CRC.
std::uint32_t take_check(ByteStream& stream, std::uint32_t crc, bool big_endian) {
  const std::string_view check = stream.take(kCheckBytes);
  if (check != number_bytes(mask_crc(crc), big_endian)) {
    throw_damaged_strings();
  }
  return crc32c(check, crc);
}

std::uint32_t put_check(const TableBuilder::Sink& sink, std::uint32_t crc) {
  const std::string check = number_bytes(mask_crc(crc));
  sink(check);
  return crc32c(check, crc);
}

void put_length(const TableBuilder::Sink& sink, std::uint64_t length) {
  std::string bytes;
  append_varint(bytes, length);
  sink(bytes);
}

/// All lengths, a check of them, then all bytes.
std::uint32_t scan_plain_strings(ByteStream& stream, std::int64_t count, bool big_endian,
                                 std::vector<Segment>& segments) {
  std::uint32_t crc = 0;
  for (std::int64_t first = 0; first < count; first += segments.back().count) {
    Segment segment{.first = first};
    for (; first + segment.count < count && segment.count < kSegmentStrings && segment.values.size < kSegmentBytes;
         ++segment.count) {
      const std::uint64_t length = stream.take_varint();
      if (length > stream.remaining()) {
        throw_damaged_strings();
      }
      segment.values.size += length;
      crc = hash_length(length, big_endian, crc);
    }
    segment.lengths = stream.cut();
    segments.push_back(segment);
  }
  crc = take_check(stream, crc, big_endian);
  stream.cut();
  for (Segment& segment : segments) {
    stream.skip(segment.values.size);
    segment.values = stream.cut();
    crc = crc32c_combine(crc, segment.values.crc, segment.values.size);
  }
  return crc;
}

/// For each element: its length, its bytes, and a check of all so far.
std::uint32_t scan_variants(ByteStream& stream, std::int64_t count, std::vector<Segment>& segments) {
  std::uint32_t crc = 0;
  for (std::int64_t first = 0; first < count; first += segments.back().count) {
    Segment segment{.first = first};
    for (; first + segment.count < count && stream.uncut_size() < kSegmentBytes; ++segment.count) {
      const std::uint64_t length = stream.take_varint();
      crc = crc32c(number_bytes(length), crc);
      stream.skip(length, &crc);
      crc = take_check(stream, crc, false);
    }
    segment.values = stream.cut();
    segments.push_back(segment);
  }
  return crc;
}

template <typename Visit>
void for_each_string(const StringBatches& batches, const Visit& visit) {
  batches([&](std::span<const std::string> batch) { std::ranges::for_each(batch, visit); });
}

}  // namespace

std::vector<Segment> scan_strings(DType dtype, const Piece& piece, std::int64_t count, bool big_endian,
                                  const RangeReader& read) {
  if (dtype == DType::kVariant && big_endian) {
    throw UnsupportedError("a variant from a big-endian machine cannot be read");
  }
  ByteStream stream(read, piece.offset, piece.size);
  std::vector<Segment> segments;
  const std::uint32_t crc = dtype == DType::kVariant ? scan_variants(stream, count, segments)
                                                     : scan_plain_strings(stream, count, big_endian, segments);
  if (stream.remaining() != 0 || crc != piece.checksums.whole) {
    throw_damaged_strings();
  }
  return segments;
}

void decode_strings(DType dtype, std::string_view lengths, std::string_view values, std::span<std::string> out) {
  const bool is_variant = dtype == DType::kVariant;
  for (std::string& element : out) {
    const std::uint64_t length = take_varint(is_variant ? values : lengths);
    element = take_bytes(values, length);
    take_bytes(values, is_variant ? kCheckBytes : 0);
  }
}

std::uint64_t encoded_strings_size(DType dtype, const StringBatches& batches) {
  const bool is_variant = dtype == DType::kVariant;
  std::uint64_t size = is_variant ? 0 : kCheckBytes;
  for_each_string(batches, [&](const std::string& element) {
    size += protozero::length_of_varint(element.size()) + element.size() + (is_variant ? kCheckBytes : 0);
  });
  return size;
}

std::uint32_t encode_strings(DType dtype, const StringBatches& batches, const TableBuilder::Sink& sink) {
  std::uint32_t crc = 0;
  const auto put_bytes = [&](const std::string& element) {
    for_each_copied_run(element, [&](std::string_view run) {
      sink(run);
      crc = crc32c(run, crc);
    });
  };
  if (dtype == DType::kVariant) {
    for_each_string(batches, [&](const std::string& element) {
      put_length(sink, element.size());
      crc = crc32c(number_bytes<std::uint64_t>(element.size()), crc);
      put_bytes(element);
      crc = put_check(sink, crc);
    });
    return crc;
  }
  for_each_string(batches, [&](const std::string& element) {
    put_length(sink, element.size());
    crc = hash_length(element.size(), false, crc);
  });
  crc = put_check(sink, crc);
  for_each_string(batches, put_bytes);
  return crc;
}

}  // namespace tensorkeep::format
