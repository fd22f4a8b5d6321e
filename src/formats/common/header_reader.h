#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tensorkeep/storage.h"

namespace tensorkeep {

/// Serves a parser's many small reads from a few cached pages, so that it touches headers and not the values between
/// them. It is for one thread.
///
/// Records that point at each other can send a parser in circles, so it also bounds the work: once it has served many
/// times the file's size, it throws UnsupportedError.
class HeaderReader {
 public:
  /// `file` must outlive this object.
  explicit HeaderReader(const ReadableFile& file);

  std::uint64_t size() const { return size_; }

  /// Fills `out`. Throws CorruptError if the file ends first.
  void read(std::uint64_t offset, std::span<char> out) {
    // Pickles and zip directories are read a byte at a time, nearly always from the page that was used last.
    const std::uint64_t at = offset - last_offset_;
    if (offset >= last_offset_ && at < last_page_.size() && out.size() == 1 && budget_ > 0) {
      --budget_;
      out[0] = last_page_[at];
    } else {
      read_pages(offset, out);
    }
  }

  /// Like read, into a string that is allocated only if the file is long enough.
  std::string read(std::uint64_t offset, std::uint64_t size);

 private:
  void charge(std::uint64_t offset, std::uint64_t size);
  void read_pages(std::uint64_t offset, std::span<char> out);
  std::string_view page(std::uint64_t number);

  const ReadableFile& file_;
  std::uint64_t size_;
  std::uint64_t budget_;
  std::unordered_map<std::uint64_t, std::string> pages_;
  std::uint64_t last_offset_ = UINT64_MAX;
  std::string_view last_page_;
};

/// A run of a file that is consumed from the front. Taking more than is left throws CorruptError.
class ByteCursor {
 public:
  /// From `offset` to the end of the file.
  ByteCursor(HeaderReader& reader, std::uint64_t offset);
  ByteCursor(HeaderReader& reader, std::uint64_t offset, std::uint64_t size);

  std::uint64_t position() const { return position_; }
  std::uint64_t left() const { return end_ - position_; }

  /// An unsigned little-endian number of up to 8 bytes.
  std::uint64_t take_number(std::size_t width);
  std::uint8_t take_byte() { return static_cast<std::uint8_t>(take_number(1)); }
  std::string take_bytes(std::uint64_t count);

  /// The bytes before the next `terminator`, which is consumed too.
  std::string take_until(char terminator);

  /// The next `count` bytes as a cursor of their own. They are not read.
  ByteCursor take_part(std::uint64_t count);
  void skip(std::uint64_t count);

 private:
  HeaderReader* reader_;
  std::uint64_t position_;
  std::uint64_t end_;
};

}  // namespace tensorkeep
