#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace tensorkeep::format {

constexpr std::size_t kLongestZipName = 0xffff;

/// Encodes an uncompressed ZIP64 archive front to back. Its bytes depend on nothing but its members.
class ZipEncoder {
 public:
  /// `put` gets the archive's bytes in order.
  explicit ZipEncoder(std::function<void(std::string_view)> put) : put_(std::move(put)) {}

  /// Adds a member of `size` bytes, all of which `fill` must pass to `append`. `name` is UTF-8.
  void add_member(std::string_view name, std::uint64_t size, const std::function<void()>& fill);

  void append(std::string_view contents);

  /// Writes the directory that ends the archive.
  void finish();

 private:
  void emit(std::string_view bytes);

  std::function<void(std::string_view)> put_;
  std::uint64_t offset_ = 0;
  std::uint64_t members_ = 0;
  std::uint32_t crc_ = 0;
  std::string directory_;
};

}  // namespace tensorkeep::format
