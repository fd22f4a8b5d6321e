#include "formats/graph/proto_fields.h"

#include <fmt/core.h>

namespace tensorkeep::graph {
namespace {

[[noreturn]] void throw_malformed(const ByteCursor& cursor) {
  throw CorruptError(fmt::format("a record before offset {} is malformed, so the file is damaged", cursor.position()));
}

}  // namespace

std::uint64_t take_varint(ByteCursor& cursor) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const std::uint64_t byte = cursor.take_byte();
    value |= (byte & 0x7FU) << shift;
    if (byte < 0x80) {
      return value;
    }
  }
  throw_malformed(cursor);
}

ProtoField take_field(ByteCursor& message) {
  enum WireType : unsigned { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
  const std::uint64_t tag = take_varint(message);
  const std::uint64_t type = tag & 7U;
  std::uint64_t size = type == kFixed64 ? 8 : 4;
  if (tag < 8 || (type > kDelimited && type != kFixed32)) {
    throw_malformed(message);
  } else if (type == kDelimited) {
    size = take_varint(message);
  } else if (type == kVarint) {
    ByteCursor ahead = message;
    take_varint(ahead);
    size = ahead.position() - message.position();
  }
  return {tag >> 3U, type == kDelimited, message.take_part(size)};
}

std::string string_field(const ByteCursor& message, std::uint64_t number) {
  std::string text;
  for_each_delimited(message, number, [&](ByteCursor value) { text = value.take_bytes(value.left()); });
  return text;
}

}  // namespace tensorkeep::graph
