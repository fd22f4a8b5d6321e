#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

namespace tensorkeep {

/// What large pieces are aligned to, in files and in memory. The system's own pages may be larger: see page_size().
constexpr std::size_t kPageBytes = 4096;

constexpr std::size_t kVectorBytes = 64;

/// Where in memory `size` bytes should start. The system copies to and from files fastest in whole pages.
constexpr std::size_t alignment_for(std::size_t size) { return size >= 16 * kPageBytes ? kPageBytes : kVectorBytes; }

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// Uninitialised memory, aligned for any vector instruction; a large block is page-aligned and backed by huge pages.
/// Throws std::bad_alloc.
std::shared_ptr<char> allocate_bytes(std::size_t size);

/// Passes `bytes` to `visit` as short copies. Unlike a caller's memory, which another thread may change, a copy is the
/// same when it is checksummed and when it is written.
template <typename Visit>
void for_each_copied_run(std::string_view bytes, const Visit& visit) {
  std::array<char, 4 * kPageBytes> copy;
  for (std::size_t size = 0; !bytes.empty(); bytes.remove_prefix(size)) {
    size = bytes.copy(copy.data(), copy.size());
    visit(std::string_view(copy.data(), size));
  }
}

/// A buffer that grows on demand and is reused from one task to the next.
class Scratch {
 public:
  /// At least `size` uninitialised bytes, page-aligned if there are many. Earlier contents are lost.
  std::span<char> take(std::size_t size);

 private:
  std::shared_ptr<char> bytes_;
  std::size_t capacity_ = 0;
};

}  // namespace tensorkeep
