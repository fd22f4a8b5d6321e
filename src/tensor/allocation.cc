#include "tensor/allocation.h"

#include "core/memory.h"
#include "platform/pages.h"
#include "tensor/box.h"
#include "tensor/shared_pages.h"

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
  const auto number_bytes = [](const TensorType& type) {
    return holds_strings(type.dtype) ? 0 : byte_size(type.dtype, type.shape);
  };
  std::vector<BlockPart> parts;
  parts.reserve(types.size());
  std::size_t total = 0;
  for (const TensorType& type : types) {
    if (const std::size_t size = number_bytes(type); size > 0) {
      parts.push_back({round_up(total, alignment_for(size)), size});
      if (__builtin_add_overflow(parts.back().offset, size, &total) || total > PTRDIFF_MAX) {
        throw std::bad_alloc();
      }
    }
  }

  const bool is_shared = parts.size() > 1 && total >= kHugePageBytes;
  std::vector<std::shared_ptr<void>> memory = is_shared ? allocate_parts(parts) : std::vector<std::shared_ptr<void>>();
  auto next = memory.begin();
  std::vector<Tensor> tensors;
  tensors.reserve(types.size());
  for (TensorType& type : types) {
    if (is_shared && number_bytes(type) > 0) {
      tensors.emplace_back(type.dtype, std::move(type.shape), std::move(*next++));
    } else {
      tensors.push_back(allocate_tensor(type.dtype, std::move(type.shape)));
    }
  }
  return tensors;
}

}  // namespace tensorkeep
