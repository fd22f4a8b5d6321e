#include "core/memory.h"

#include <new>

#include "platform/pages.h"

namespace tensorkeep {

std::shared_ptr<char> allocate_bytes(std::size_t size) {
  if (size >= kHugePageBytes) {
    return {map_pages(size), [size](char* start) { unmap_pages(start, size); }};
  }
  const std::align_val_t alignment{alignment_for(size)};
  return {static_cast<char*>(operator new(size, alignment)),
          [alignment](char* bytes) { operator delete(bytes, alignment); }};
}

std::span<char> Scratch::take(std::size_t size) {
  if (size > capacity_) {
    capacity_ = 0;
    bytes_.reset();
    bytes_ = allocate_bytes(size);
    capacity_ = size;
  }
  return {bytes_.get(), size};
}

}  // namespace tensorkeep
