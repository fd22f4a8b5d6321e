#include "core/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "tensor/box.h"

namespace tensorkeep {
namespace {

constexpr std::size_t kVectorBytes = 64;

/// In a shared block, a tensor this large has pages to itself: they can be given back, and filled by direct I/O.
constexpr std::size_t kOwnPagesBytes = std::size_t{64} << 10U;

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

Tensor allocate_tensor(DType dtype, Shape shape) {
  const std::uint64_t bytes = byte_size(dtype, shape);
  if (holds_strings(dtype)) {
    const auto strings = std::make_shared<std::vector<std::string>>(element_count(shape));
    return {dtype, std::move(shape), std::shared_ptr<void>(strings, strings->data())};
  }
  return {dtype, std::move(shape), allocate_bytes(bytes)};
}

std::vector<Tensor> allocate_tensors(std::vector<TensorType> types) {
  struct Place {
    std::size_t offset = 0;
    std::size_t size = 0;
  };
  std::vector<Place> places(types.size());
  std::size_t total = 0;
  for (std::size_t index = 0; index < types.size(); ++index) {
    const std::size_t size = holds_strings(types[index].dtype) ? 0 : byte_size(types[index].dtype, types[index].shape);
    const std::size_t alignment = size >= kOwnPagesBytes ? kPageBytes : kVectorBytes;
    places[index] = {round_up(total, alignment), round_up(size, alignment)};
    if (__builtin_add_overflow(places[index].offset, places[index].size, &total) || total > PTRDIFF_MAX) {
      throw std::bad_alloc();
    }
  }

  const std::shared_ptr<char> block = allocate_bytes(total);
  std::vector<Tensor> tensors;
  tensors.reserve(types.size());
  for (std::size_t index = 0; index < types.size(); ++index) {
    auto& [dtype, shape] = types[index];
    const auto [offset, size] = places[index];
    if (holds_strings(dtype)) {
      tensors.push_back(allocate_tensor(dtype, std::move(shape)));
    } else if (total >= kHugePageBytes && size >= kOwnPagesBytes && size < total) {
      const auto give_back = [block, size = size](void* pages) { madvise(pages, size, MADV_DONTNEED); };
      tensors.emplace_back(dtype, std::move(shape), std::shared_ptr<void>(block.get() + offset, give_back));
    } else {
      tensors.emplace_back(dtype, std::move(shape), std::shared_ptr<void>(block, block.get() + offset));
    }
  }
  return tensors;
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
