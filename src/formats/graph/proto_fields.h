#pragma once

#include <cstdint>

#include "formats/common/header_reader.h"
#include "tensorkeep/error.h"

/// Protobuf fields straight from a file. protozero needs a whole message in memory, and a graph's messages hold its
/// weights.
namespace tensorkeep::graph {

struct ProtoField {
  std::uint64_t number;
  bool is_delimited;
  /// The value, which has not been read: without its length if delimited, and otherwise as it is encoded.
  ByteCursor value;
};

std::uint64_t take_varint(ByteCursor& cursor);

/// Throws CorruptError if no well-formed field comes next.
ProtoField take_field(ByteCursor& message);

/// Calls `visit` with the value of each delimited field `number`.
template <typename Visit>
void for_each_delimited(ByteCursor message, std::uint64_t number, const Visit& visit) {
  while (message.left() > 0) {
    if (const ProtoField field = take_field(message); field.number == number && field.is_delimited) {
      visit(field.value);
    }
  }
}

/// The last delimited field `number`, or "".
std::string string_field(const ByteCursor& message, std::uint64_t number);

}  // namespace tensorkeep::graph
