#include "codec/table_recovery.h"

#include <algorithm>

#include "codec/table_encoding.h"
#include "codec/wire.h"
#include "core/crc32c.h"
#include "tensorkeep/error.h"

namespace tensorkeep::format {
namespace {

/// Walks a table's blocks in file order. Throws CorruptError where the file ends or stops making sense.
class BlockWalker {
 public:
  BlockWalker(std::uint64_t file_size, const RangeReader& read) : file_size_(file_size), read_(read) {}

  TableBlock next_block() {
    const std::uint64_t start = offset_;
    std::uint64_t entries = 0;
    // The restart points begin with a zero, which as an entry would have neither key nor value.
    for (; load_fixed<std::uint32_t>(peek(sizeof(std::uint32_t)).data()) != 0; ++entries) {
      skip_entry();
    }
    // Their count follows them, and is smaller than any restart point that could stand in its place.
    for (std::uint32_t restarts = 0;
         load_fixed<std::uint32_t>(take(sizeof restarts).data()) != restarts || restarts == 0;) {
      require(++restarts <= entries);
    }
    const BlockHandle handle{start, offset_ - start};
    require(is_raw_block(take(kBlockTrailerBytes)));
    return {key_, handle};
  }

 private:
  static constexpr std::uint64_t kWindowBytes = std::uint64_t{64} << 10U;
  static constexpr std::uint64_t kLongestEntryHead = 30;

  static void require(bool holds) {
    if (!holds) {
      throw CorruptError("no block is here");
    }
  }

  void skip_entry() {
    const std::string_view whole_head = peek(std::min(kLongestEntryHead, file_size_ - offset_));
    std::string_view head = whole_head;
    const std::uint64_t shared = take_varint(head);
    const std::uint64_t unshared = take_varint(head);
    const std::uint64_t value_size = take_varint(head);
    const bool is_first = offset_ == 0;
    offset_ += whole_head.size() - head.size();
    require(shared <= key_.size() && unshared <= kWindowBytes && shared <= kWindowBytes);
    const std::string_view ending = take(unshared);
    require(is_first || ending > std::string_view(key_).substr(shared));
    key_.replace(shared, std::string::npos, ending);
    require(value_size <= file_size_ - offset_);
    offset_ += value_size;
  }

  /// Valid until the next call.
  std::string_view peek(std::uint64_t size) {
    require(size <= file_size_ - offset_);
    if (offset_ + size > window_offset_ + window_.size()) {
      window_offset_ = offset_;
      window_ = read_(offset_, std::min(kWindowBytes, file_size_ - offset_));
    }
    return std::string_view(window_).substr(offset_ - window_offset_, size);
  }

  std::string_view take(std::uint64_t size) {
    const std::string_view bytes = peek(size);
    offset_ += size;
    return bytes;
  }

  std::uint64_t file_size_;
  const RangeReader& read_;
  std::uint64_t offset_ = 0;
  std::string key_;
  std::uint64_t window_offset_ = 0;
  std::string window_;
};

/// Appends a block of `entries`, with one restart point, to the table's tail.
BlockHandle append_recovered_block(RecoveredTable& table, std::string entries) {
  append_fixed(entries, std::uint32_t{0});
  append_fixed(entries, std::uint32_t{1});
  const BlockHandle handle{table.kept + table.tail.size(), entries.size()};
  entries += kRawBlock;
  append_fixed(entries, mask_crc(crc32c(entries)));
  table.tail += entries;
  return handle;
}

}  // namespace

std::optional<RecoveredTable> recover_table(std::uint64_t file_size, const RangeReader& read) {
  RecoveredTable table;
  std::string index;
  try {
    // The index may not outgrow the blocks, as it could if they all shared one long key.
    for (BlockWalker walker(file_size, read); index.size() <= 2 * table.kept;) {
      const TableBlock block = walker.next_block();
      table.kept = block.handle.offset + block.handle.size + kBlockTrailerBytes;
      index += encode_index_entry(block);
    }
  } catch (const CorruptError&) {
    if (table.kept == 0) {
      return std::nullopt;
    }
  }
  const BlockHandle metaindex = append_recovered_block(table, "");
  const BlockHandle index_block = append_recovered_block(table, std::move(index));
  table.tail += encode_footer(metaindex, index_block);
  return table;
}

}  // namespace tensorkeep::format
