#include "tensor/allocation.h"

#include <sys/mman.h>

#include "core/memory.h"
#include "tensor/box.h"

namespace tensorkeep {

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

}  // namespace tensorkeep
