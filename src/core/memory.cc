#include "core/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace tensorkeep {
namespace {

std::shared_ptr<char> map_huge_pages(std::size_t size) {
  // Untouched pages cost nothing, so the room for alignment is simply left mapped.
  const std::size_t mapped = size + kHugePageBytes;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr)
    throw std::bad_alloc();
  }
  void* aligned = start;
  std::size_t room = mapped;
  std::align(kHugePageBytes, size, aligned, room);
  madvise(aligned, size, MADV_HUGEPAGE);
  return {static_cast<char*>(aligned), [start, mapped](char*) { munmap(start, mapped); }};
}

}  // namespace

std::shared_ptr<char> allocate_bytes(std::size_t size) {
  if (size >= kHugePageBytes) {
    return map_huge_pages(size);
  }
  const std::align_val_t alignment{size >= kOwnPagesBytes ? kPageBytes : kVectorBytes};
  return {static_cast<char*>(operator new(size, alignment)),
          [alignment](char* bytes) { operator delete(bytes, alignment); }};
}

std::span<char> Scratch::take(std::size_t size) {
  if (size > capacity_) {
    bytes_.reset();
    capacity_ = 0;
    bytes_ = allocate_bytes(size);
    capacity_ = size;
  }
  return {bytes_.get(), size};
}

}  // namespace tensorkeep
