#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "codec/table.h"

/// Strings and varints have no fixed place in a file. One scan checks such a piece and cuts it into segments, each of
/// which can then be read, checked and decoded on its own. That gives partial reads and bounded memory at any size.
namespace tensorkeep::format {

/// Bytes of a file, and the CRC that they had when scanned.
struct ByteRun {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint32_t crc = 0;
};

/// The elements [first, first + count) of a piece, in row-major order.
struct Segment {
  std::int64_t first = 0;
  std::int64_t count = 0;
  ByteRun values{};
  /// Only V2 strings keep their lengths apart from their bytes.
  ByteRun lengths{};
};

/// A segment ends with the element that takes it to this size or to this count.
constexpr std::uint64_t kSegmentBytes = std::uint64_t{256} << 10;
constexpr std::int64_t kSegmentStrings = 8192;

/// Reads a range of a file front to back through a small window. Throws CorruptError at any read past its end.
class ByteStream {
 public:
  /// `read` must outlive this object.
  ByteStream(const RangeReader& read, std::uint64_t offset, std::uint64_t size)
      : read_(read), end_(offset + size), run_{offset, 0, 0} {}

  std::uint64_t position() const { return run_.offset + uncut_size(); }
  std::uint64_t remaining() const { return end_ - position(); }

  /// The next `count` bytes, or all that remain, without moving. Valid until the next call.
  std::string_view peek(std::size_t count);

  /// The next `count` bytes, which must be few. Valid until the next call.
  std::string_view take(std::size_t count);

  std::uint64_t take_varint();

  /// Passes over any number of bytes. If `crc` is given, it is extended over them.
  void skip(std::uint64_t count, std::uint32_t* crc = nullptr);

  /// All that was passed since the last cut.
  ByteRun cut();
  std::uint64_t uncut_size() const { return run_.size + (cursor_ - counted_); }

 private:
  void count_passed_bytes();

  const RangeReader& read_;
  std::uint64_t end_;
  ByteRun run_;
  std::string window_;
  /// Within the window, the bytes before `counted_` are in `run_` and those before `cursor_` have been passed.
  std::size_t counted_ = 0;
  std::size_t cursor_ = 0;
};

}  // namespace tensorkeep::format
