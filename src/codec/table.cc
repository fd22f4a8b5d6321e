#include "codec/table.h"

#include <fmt/core.h>
#include <snappy.h>

#include <algorithm>

#include "codec/table_encoding.h"
#include "codec/wire.h"
#include "core/crc32c.h"
#include "core/limits.h"
#include "core/text.h"

namespace tensorkeep::format {
namespace {

// TensorFlow's choices, which its reader does not depend on but byte-identical output does.
constexpr std::uint64_t kBlockBytes = 262144;
constexpr std::size_t kRestartInterval = 16;

BlockHandle take_handle(std::string_view& bytes, std::uint64_t end) {
  const std::uint64_t offset = take_varint(bytes);
  const std::uint64_t size = take_varint(bytes);
  if (offset > end || size > end - offset || kBlockTrailerBytes > end - offset - size) {
    throw CorruptError(fmt::format("a block of {} bytes at offset {} does not fit in the table", size, offset));
  }
  return {offset, size};
}

void check_block_size(std::uint64_t size, std::uint64_t limit) {
  if (size > limit) {
    throw UnsupportedError(fmt::format("a block of {} is past the limit of {}", size_text(size), size_text(limit)));
  }
}

/// The size that a snappy block of `stored_size` bytes declares in its `head`.
std::size_t declared_size(std::string_view head, std::uint64_t stored_size) {
  // Three bytes of snappy yield at most 64.
  constexpr std::size_t kMostExpansion = 22;
  std::size_t size = 0;
  if (!snappy::GetUncompressedLength(head.data(), head.size(), &size) || size / kMostExpansion > stored_size) {
    throw CorruptError("a compressed block declares an impossible size");
  }
  return size;
}

std::string decompress(std::string_view stored, std::uint64_t limit) {
  check_block_size(declared_size(stored, stored.size()), limit);
  std::string contents;
  if (!snappy::Uncompress(stored.data(), stored.size(), &contents)) {
    throw CorruptError("a compressed block is malformed");
  }
  return contents;
}

std::size_t common_prefix(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

/// Shortens `key` where a short key lies between it and `next`.
void shorten_towards(std::string& key, std::string_view next) {
  const std::size_t at = common_prefix(key, next);
  if (at < key.size() && at < next.size() &&
      static_cast<unsigned char>(key[at]) + 1 < static_cast<unsigned char>(next[at])) {
    key.resize(at + 1);
    ++key[at];
  }
}

void shorten_to_successor(std::string& key) {
  if (const std::size_t at = key.find_first_not_of('\xff'); at != std::string::npos) {
    key.resize(at + 1);
    ++key[at];
  }
}

}  // namespace

char first_table_tag(std::string_view head) {
  if (!head.starts_with(std::string_view("\0\0", 2))) {
    return 0;
  }
  const auto* size_end = std::find_if(head.begin() + 2, head.end(), [](unsigned char c) { return c < 0x80; });
  return head.end() - size_end >= 2 && *size_end != 0 ? size_end[1] : '\0';
}

bool ends_like_table(std::string_view tail) { return tail.ends_with(kTableMagic); }

std::vector<TableBlock> read_table_index(std::uint64_t file_size, const RangeReader& read) {
  if (file_size < kTableFooterBytes) {
    throw CorruptError(fmt::format("it has only {}, too few for a checkpoint", counted(file_size, "byte")));
  }
  const std::uint64_t end = file_size - kTableFooterBytes;
  const std::string footer = read(end, kTableFooterBytes);
  if (!ends_like_table(footer)) {
    throw CorruptError("it is not a weights file that tensorkeep reads, or it is one that was cut short");
  }
  std::string_view handles = std::string_view(footer).substr(0, kTableFooterBytes - kTableMagic.size());
  const BlockHandle metaindex = take_handle(handles, end);
  const BlockHandle index = take_handle(handles, end);
  // The footer has no checksum. Damage could point it at another block with a good one, but not at one in this place.
  if (index.offset + index.size + kBlockTrailerBytes != end) {
    throw CorruptError("its footer does not point at its last block");
  }

  const std::string contents = read_block(index, read, limits::kIndexBytes);
  std::vector<TableBlock> blocks;
  std::uint64_t used = 0;
  std::uint64_t key_bytes = 0;
  for (BlockCursor entry(contents); entry.next();) {
    std::string_view value = entry.value();
    const BlockHandle handle = take_handle(value, metaindex.offset);
    if (handle.offset < used || (!blocks.empty() && entry.key() <= blocks.back().upper_key)) {
      throw CorruptError("its blocks are out of order");
    }
    check_block_size(key_bytes += entry.key().size(), kMostKeyExpansion * contents.size());
    used = handle.offset + handle.size + kBlockTrailerBytes;
    blocks.push_back({std::string(entry.key()), handle});
  }
  return blocks;
}

std::string read_block(BlockHandle handle, const RangeReader& read, std::uint64_t limit) {
  check_block_size(handle.size, limit);
  std::string block = read(handle.offset, handle.size + kBlockTrailerBytes);
  const char type = block[handle.size];
  check_block_crc(handle, crc32c(std::string_view(block).substr(0, handle.size)), block.substr(handle.size));
  block.resize(handle.size);
  if (type == kSnappyBlock) {
    return decompress(block, limit);
  }
  if (type != kRawBlock) {
    throw UnsupportedError(fmt::format("a block is compressed by the unknown method {}", static_cast<int>(type)));
  }
  return block;
}

std::uint64_t block_contents_size(BlockHandle handle, const RangeReader& read) {
  if (is_raw_block(read(handle.offset + handle.size, 1))) {
    return handle.size;
  }
  return declared_size(read(handle.offset, std::min<std::uint64_t>(handle.size, protozero::max_varint_length)),
                       handle.size);
}

void check_block_crc(BlockHandle handle, std::uint32_t crc, std::string_view trailer) {
  if (mask_crc(crc32c(trailer.substr(0, 1), crc)) != load_fixed<std::uint32_t>(trailer.data() + 1)) {
    throw CorruptError(fmt::format("the block at offset {} fails its checksum, so the file is damaged", handle.offset));
  }
}

bool is_raw_block(std::string_view trailer) { return trailer[0] == kRawBlock; }

BlockCursor::BlockCursor(std::string_view contents) {
  constexpr std::size_t kWord = sizeof(std::uint32_t);
  const std::size_t words = contents.size() / kWord;
  const std::size_t restarts = words == 0 ? 0 : load_fixed<std::uint32_t>(contents.data() + contents.size() - kWord);
  if (restarts >= words) {
    throw CorruptError("a block is too short for its restart points");
  }
  rest_ = contents.substr(0, contents.size() - (restarts + 1) * kWord);
}

bool BlockCursor::next() {
  if (rest_.empty()) {
    return false;
  }
  const std::uint64_t shared = take_varint(rest_);
  const std::uint64_t unshared = take_varint(rest_);
  const std::uint64_t value_size = take_varint(rest_);
  if (shared > key_.size()) {
    throw CorruptError("a key shares more bytes than the key before it has");
  }
  key_.resize(shared);
  key_ += take_bytes(rest_, unshared);
  value_ = take_bytes(rest_, value_size);
  return true;
}

void TableBuilder::add(std::string_view key, std::string_view value) {
  add(key, value.size(), [value](const Sink& sink) { sink(value); });
}

void TableBuilder::add(std::string_view key, std::uint64_t value_size,
                       const std::function<void(const Sink&)>& produce) {
  if (key.size() + value_size >= 2 * kBlockBytes) {
    close_data_block();
  }
  if (block_entries_ == 0 && !blocks_.empty()) {
    shorten_towards(blocks_.back().upper_key, key);
  }
  const bool restarts = block_entries_++ % kRestartInterval == 0;
  if (restarts) {
    restarts_.push_back(block_size_);
  }
  write_to_block(encode_entry_head(key, restarts ? 0 : common_prefix(last_key_, key), value_size));
  produce([this](std::string_view bytes) { write_to_block(bytes); });
  last_key_ = key;
  if (block_size_ + sizeof(std::uint32_t) * (restarts_.size() + 1) >= kBlockBytes) {
    close_data_block();
  }
}

void TableBuilder::finish() {
  close_data_block();
  if (!blocks_.empty()) {
    shorten_to_successor(blocks_.back().upper_key);
  }
  const BlockHandle metaindex = close_block();  // It is always empty.
  for (const TableBlock& block : blocks_) {
    restarts_.push_back(block_size_);
    write_to_block(encode_index_entry(block));
  }
  sink_(encode_footer(metaindex, close_block()));
}

void TableBuilder::write_to_block(std::string_view bytes) {
  block_size_ += bytes.size();
  if (bytes.size() < kBlockBytes) {
    buffer_ += bytes;
    bytes = {};
  }
  if (!bytes.empty() || buffer_.size() >= 2 * kBlockBytes) {
    flush_buffer();
  }
  if (!bytes.empty()) {
    block_crc_ = crc32c(bytes, block_crc_);
    sink_(bytes);
  }
}

void TableBuilder::flush_buffer() {
  if (!buffer_.empty()) {
    block_crc_ = crc32c(buffer_, block_crc_);
    sink_(buffer_);
    buffer_.clear();
  }
}

BlockHandle TableBuilder::close_block() {
  if (restarts_.empty()) {
    restarts_.push_back(0);
  }
  restarts_.push_back(restarts_.size());
  for (const std::uint32_t word : restarts_) {
    append_fixed(buffer_, word);
  }
  const BlockHandle handle{block_offset_, block_size_ + sizeof(std::uint32_t) * restarts_.size()};
  buffer_ += kRawBlock;
  append_fixed(buffer_, mask_crc(crc32c(buffer_, block_crc_)));
  sink_(buffer_);

  block_offset_ += handle.size + kBlockTrailerBytes;
  block_size_ = 0;
  block_crc_ = 0;
  block_entries_ = 0;
  restarts_.clear();
  buffer_.clear();
  return handle;
}

void TableBuilder::close_data_block() {
  if (block_entries_ > 0) {
    blocks_.push_back({last_key_, close_block()});
  }
}

}  // namespace tensorkeep::format
