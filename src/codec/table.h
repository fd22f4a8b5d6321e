#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

/// The sorted table that V2 indexes and V1 files are made of. Decoders throw CorruptError and name no file.
namespace tensorkeep::format {

constexpr std::size_t kTableFooterBytes = 48;
constexpr std::size_t kBlockTrailerBytes = 5;

/// Keys share prefixes, so a small table could spell out huge ones. With a restart every 16 entries they take at most
/// 16 times the bytes of their block; a table is refused where they take more than this.
constexpr std::uint64_t kMostKeyExpansion = 64;

/// Returns exactly `size` bytes of a file from `offset` on, or throws.
using RangeReader = std::function<std::string(std::uint64_t offset, std::uint64_t size)>;

/// Where a block lies. Its trailer follows these bytes.
struct BlockHandle {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

struct TableBlock {
  /// No key of this block is greater, and every key of the next one is.
  std::string upper_key;
  BlockHandle handle;
};

/// The first byte of the value under the empty key with which a table begins, or 0 if `head` does not begin that way.
/// It tells a V1 file, whose field 1 is a message, from a V2 index, whose field 1 is a number.
char first_table_tag(std::string_view head);
constexpr char kV1TableTag = '\x0a';
constexpr char kV2IndexTag = '\x08';

/// Whether a file that ends in `tail` has a table's magic number.
bool ends_like_table(std::string_view tail);

/// The data blocks of a table, in key order. They lie within the file and do not overlap.
std::vector<TableBlock> read_table_index(std::uint64_t file_size, const RangeReader& read);

/// The checked and decompressed contents of a block. Throws UnsupportedError if they are larger than `limit`.
std::string read_block(BlockHandle handle, const RangeReader& read, std::uint64_t limit);

/// The size that read_block would return, from a few unchecked bytes. It is never more than the stored bytes can yield.
std::uint64_t block_contents_size(BlockHandle handle, const RangeReader& read);

/// For a block that is streamed instead of read whole: compares the `crc` of its stored bytes with its trailer.
void check_block_crc(BlockHandle handle, std::uint32_t crc, std::string_view trailer);

/// Whether the block before this trailer is stored without compression.
bool is_raw_block(std::string_view trailer);

/// Walks the entries of one block's contents, which must outlive it.
class BlockCursor {
 public:
  explicit BlockCursor(std::string_view contents);

  /// Moves to the next entry, at first to the first. Returns false at the end.
  bool next();

  /// Valid until the next move.
  std::string_view key() const { return key_; }
  std::string_view value() const { return value_; }

 private:
  std::string_view rest_;
  std::string key_;
  std::string_view value_;
};

/// Produces, front to back, the very bytes that TensorFlow would write for the same entries.
class TableBuilder {
 public:
  using Sink = std::function<void(std::string_view bytes)>;

  explicit TableBuilder(Sink sink) : sink_(std::move(sink)) {}

  /// Keys must be added in rising order.
  void add(std::string_view key, std::string_view value);

  /// Adds a value without holding it: `produce` passes exactly `value_size` bytes to the sink that it is given.
  void add(std::string_view key, std::uint64_t value_size, const std::function<void(const Sink&)>& produce);

  void finish();

 private:
  void write_to_block(std::string_view bytes);
  void flush_buffer();
  BlockHandle close_block();
  void close_data_block();

  Sink sink_;
  std::uint64_t block_offset_ = 0;
  /// Of the open block. Its bytes wait in `buffer_` only while they are few.
  std::uint64_t block_size_ = 0;
  std::uint32_t block_crc_ = 0;
  std::size_t block_entries_ = 0;
  std::vector<std::uint32_t> restarts_;
  std::string buffer_;
  std::string last_key_;
  /// The last of these still has its own last key, to be shortened once the next key is known.
  std::vector<TableBlock> blocks_;
};

}  // namespace tensorkeep::format
