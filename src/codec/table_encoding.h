#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "codec/table.h"
#include "codec/wire.h"

/// The bytes of a table's parts, for the code that builds a table and the code that gives a cut one a new end.
namespace tensorkeep::format {

constexpr std::string_view kTableMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";

/// The first byte of a block's trailer.
constexpr char kRawBlock = 0;
constexpr char kSnappyBlock = 1;

inline std::string encode_handle(BlockHandle handle) {
  std::string bytes;
  append_varint(bytes, handle.offset);
  append_varint(bytes, handle.size);
  return bytes;
}

/// All of an entry that comes before its value. The first `shared` bytes of its key are those of the key before it.
inline std::string encode_entry_head(std::string_view key, std::size_t shared, std::uint64_t value_size) {
  std::string head;
  append_varint(head, shared);
  append_varint(head, key.size() - shared);
  append_varint(head, value_size);
  return head.append(key.substr(shared));
}

inline std::string encode_index_entry(const TableBlock& block) {
  const std::string handle = encode_handle(block.handle);
  return encode_entry_head(block.upper_key, 0, handle.size()) + handle;
}

inline std::string encode_footer(BlockHandle metaindex, BlockHandle index) {
  std::string footer = encode_handle(metaindex) + encode_handle(index);
  footer.resize(kTableFooterBytes - kTableMagic.size());
  return footer.append(kTableMagic);
}

}  // namespace tensorkeep::format
