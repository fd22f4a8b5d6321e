#include "formats/common/header_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "core/limits.h"
#include "storage/files.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

constexpr std::uint64_t kHeaderPageBytes = 8192;
constexpr std::size_t kMostHeaderPages = 2048;

std::uint64_t header_budget(std::uint64_t file_size) {
  constexpr std::uint64_t kRereadings = 16;
  constexpr std::uint64_t kAlwaysAllowed = std::uint64_t{1} << 20U;
  return std::min(file_size, limits::kIndexBytes / kRereadings) * kRereadings + kAlwaysAllowed;
}

}  // namespace

HeaderReader::HeaderReader(const ReadableFile& file)
    : file_(file), size_(file.status().size), budget_(header_budget(size_)) {}

void HeaderReader::charge(std::uint64_t offset, std::uint64_t size) {
  require_range(size_, offset, size);
  if (size > budget_) {
    throw UnsupportedError(fmt::format("its headers take more than the limit of {} bytes to read, or lead in a circle",
                                       header_budget(size_)));
  }
  budget_ -= size;
}

void HeaderReader::read_pages(std::uint64_t offset, std::span<char> out) {
  charge(offset, out.size());
  if (out.size() > kHeaderPageBytes) {
    read_exactly(file_, offset, out);
    return;
  }
  while (!out.empty()) {
    const std::string_view part = page(offset / kHeaderPageBytes).substr(offset % kHeaderPageBytes, out.size());
    std::memcpy(out.data(), part.data(), part.size());
    offset += part.size();
    out = out.subspan(part.size());
  }
}

std::string HeaderReader::read(std::uint64_t offset, std::uint64_t size) {
  if (size > budget_ || size > size_) {
    charge(offset, size);  // Throws.
  }
  std::string bytes(size, '\0');
  read(offset, bytes);
  return bytes;
}

std::string_view HeaderReader::page(std::uint64_t number) {
  const std::uint64_t start = number * kHeaderPageBytes;
  if (start == last_offset_) {
    return last_page_;
  }
  auto found = pages_.find(number);
  if (found == pages_.end()) {
    std::string bytes = read_range(file_, start, std::min(kHeaderPageBytes, size_ - start));
    if (pages_.size() == kMostHeaderPages) {
      pages_.clear();
    }
    found = pages_.emplace(number, std::move(bytes)).first;
  }
  last_offset_ = start;
  return last_page_ = found->second;
}

ByteCursor::ByteCursor(HeaderReader& reader, std::uint64_t offset)
    : ByteCursor(reader, offset, offset <= reader.size() ? reader.size() - offset : 1) {}

ByteCursor::ByteCursor(HeaderReader& reader, std::uint64_t offset, std::uint64_t size)
    : reader_(&reader), position_(offset), end_(offset + size) {
  require_range(reader.size(), offset, size);
}

std::uint64_t ByteCursor::take_number(std::size_t width) {
  std::uint64_t number = 0;
  skip(width);
  reader_->read(position_ - width, {reinterpret_cast<char*>(&number), std::min(width, sizeof number)});
  return number;
}

std::string ByteCursor::take_bytes(std::uint64_t count) {
  skip(count);
  return reader_->read(position_ - count, count);
}

std::string ByteCursor::take_until(char terminator) {
  std::string text;
  for (char next = 0; (next = static_cast<char>(take_byte())) != terminator;) {
    text += next;
  }
  return text;
}

ByteCursor ByteCursor::take_part(std::uint64_t count) {
  skip(count);
  return {*reader_, position_ - count, count};
}

void ByteCursor::skip(std::uint64_t count) {
  if (count > left()) {
    if (end_ == reader_->size()) {
      require_range(end_, position_, count);
    }
    throw CorruptError(fmt::format("the {} bytes at offset {} run past the end of their record, so the file is damaged",
                                   count, position_));
  }
  position_ += count;
}

}  // namespace tensorkeep
