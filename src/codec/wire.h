#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <protozero/exception.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>

#include "tensorkeep/error.h"
#include "tensorkeep/slice.h"

/// The primitives and the small protobuf messages that several formats share.
namespace tensorkeep::format {

static_assert(std::endian::native == std::endian::little, "tensorkeep runs on little-endian machines only");

template <typename Number>
Number load_fixed(const char* bytes) {
  Number value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <typename Number>
void append_fixed(std::string& out, Number value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append_varint(std::string& out, std::uint64_t value);

/// Removes a varint from the front of `bytes`. Throws CorruptError if there is none.
std::uint64_t take_varint(std::string_view& bytes);

/// Removes `count` bytes from the front of `bytes`. Throws CorruptError if there are fewer.
std::string_view take_bytes(std::string_view& bytes, std::uint64_t count);

/// Case labels for `switch (message.tag_and_type())`. protozero asserts if a getter meets another wire type, so the
/// number alone must never choose the getter. Read a bool as `get_uint64() != 0`, since `get_bool` can over-read.
constexpr std::uint32_t varint_field(std::uint32_t number) { return number << 3U; }
constexpr std::uint32_t fixed64_field(std::uint32_t number) { return number << 3U | 1U; }
constexpr std::uint32_t bytes_field(std::uint32_t number) { return number << 3U | 2U; }
constexpr std::uint32_t fixed32_field(std::uint32_t number) { return number << 3U | 5U; }

/// The payload of the current length-delimited field.
inline std::string_view get_bytes(protozero::pbf_reader& message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

/// Calls `visit(message)` at each field of `bytes`; it must get or skip that field.
/// Throws CorruptError for a malformed message.
template <typename Visit>
void for_each_field(std::string_view bytes, const Visit& visit) {
  try {
    for (protozero::pbf_reader message(bytes.data(), bytes.size()); message.next();) {
      visit(message);
    }
  } catch (const protozero::exception& error) {
    throw CorruptError(std::string("a record is malformed (") + error.what() + ")");
  }
}

/// TensorShapeProto. Decoding throws CorruptError unless the shape is fully known and its element count fits 63 bits.
std::string encode_shape(const Shape& shape);
Shape decode_shape(std::string_view bytes);

/// TensorSliceProto. Decoding does not compare the extents with any shape.
std::string encode_slice(const Slice& slice);
Slice decode_slice(std::string_view bytes);

/// The VersionDef that V1 and V2 files are written with.
constexpr std::string_view kVersionDef = "\x08\x01";

/// Throws UnsupportedError if a VersionDef bars readers of our version.
void check_version(std::string_view bytes);

/// The table key of one piece of a tensor. The extents count as spelled: a whole axis differs from an explicit one.
std::string slice_key(std::string_view name, const Slice& slice);

}  // namespace tensorkeep::format
