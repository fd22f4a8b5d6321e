#include "codec/segments.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "codec/wire.h"
#include "core/crc32c.h"

namespace tensorkeep::format {

std::string_view ByteStream::peek(std::size_t count) {
  count = std::min<std::uint64_t>(count, remaining());
  if (window_.size() - cursor_ < count) {
    count_passed_bytes();
    window_ = read_(position(), std::min(remaining(), std::max<std::uint64_t>(count, kSegmentBytes)));
    counted_ = cursor_ = 0;
  }
  return std::string_view(window_).substr(cursor_, count);
}

std::string_view ByteStream::take(std::size_t count) {
  std::string_view ahead = peek(count);
  const std::string_view taken = take_bytes(ahead, count);
  cursor_ += count;
  return taken;
}

std::uint64_t ByteStream::take_varint() {
  std::string_view ahead = peek(protozero::max_varint_length);
  const std::size_t before = ahead.size();
  const std::uint64_t value = format::take_varint(ahead);
  cursor_ += before - ahead.size();
  return value;
}

void ByteStream::skip(std::uint64_t count, std::uint32_t* crc) {
  if (count > remaining()) {
    throw CorruptError(fmt::format("an element claims {} bytes where only {} are left", count, remaining()));
  }
  while (count > 0) {
    const std::size_t buffered = window_.size() - cursor_;
    const std::string_view bytes = take(std::min<std::uint64_t>(count, buffered > 0 ? buffered : kSegmentBytes));
    if (crc != nullptr) {
      *crc = crc32c(bytes, *crc);
    }
    count -= bytes.size();
  }
}

ByteRun ByteStream::cut() {
  count_passed_bytes();
  return std::exchange(run_, {position(), 0, 0});
}

void ByteStream::count_passed_bytes() {
  run_.crc = crc32c(std::string_view(window_).substr(counted_, cursor_ - counted_), run_.crc);
  run_.size += cursor_ - counted_;
  counted_ = cursor_;
}

}  // namespace tensorkeep::format
