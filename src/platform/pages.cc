#include "platform/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <memory>
#include <new>

namespace tensorkeep {
namespace {

#if defined(__APPLE__)
// There MADV_DONTNEED keeps the memory, and a program has no say in the size of its pages.
constexpr int kDiscardAdvice = MADV_FREE;
void allow_huge_pages(char* /*start*/, std::size_t /*size*/, bool /*allowed*/) {}
#else
constexpr int kDiscardAdvice = MADV_DONTNEED;
void allow_huge_pages(char* start, std::size_t size, bool allowed) {
  madvise(start, size, allowed ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}
#endif

}  // namespace

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

char* map_pages(std::size_t size) {
  if (size > PTRDIFF_MAX) {
    throw std::bad_alloc();
  }
  size = (size + page_size() - 1) / page_size() * page_size();
  std::size_t room = size + kHugePageBytes;
  void* mapped = mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr)
    throw std::bad_alloc();
  }
  auto* unaligned = static_cast<char*>(mapped);
  auto* start = static_cast<char*>(std::align(kHugePageBytes, size, mapped, room));
  unmap_pages(unaligned, start - unaligned);
  unmap_pages(start + size, room - size);
  allow_huge_pages(start, size, true);
  return start;
}

void unmap_pages(char* start, std::size_t size) {
  // A hole splits a mapping in two, which fails in a process that has all the mappings it may.
  if (size > 0 && munmap(start, size) != 0) {
    discard_pages(start, size);
  }
}

void discard_pages(char* start, std::size_t size) {
  if (size > 0) {
    madvise(start, size, kDiscardAdvice);
  }
}

void stop_forming_huge_pages(char* start, std::size_t size) { allow_huge_pages(start, size, false); }

}  // namespace tensorkeep
