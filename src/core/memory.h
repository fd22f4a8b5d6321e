#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace tensorkeep {

constexpr std::size_t kPageBytes = 4096;
constexpr std::size_t kHugePageBytes = std::size_t{2} << 20U;

constexpr std::size_t kVectorBytes = 64;

/// In a shared block, a tensor this large has pages to itself: they can be given back, and filled by direct I/O.
constexpr std::size_t kOwnPagesBytes = std::size_t{64} << 10U;

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// Uninitialised memory, aligned for any vector instruction; a large block is page-aligned and backed by huge pages.
/// Throws std::bad_alloc.
std::shared_ptr<char> allocate_bytes(std::size_t size);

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
