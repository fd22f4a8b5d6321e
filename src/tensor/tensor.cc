#include "tensorkeep/tensor.h"

#include <fmt/core.h>

#include <cstring>

#include "core/text.h"
#include "tensor/allocation.h"
#include "tensor/copy.h"
#include "tensorkeep/error.h"

namespace tensorkeep {

void detail::require_element_count(const Shape& shape, std::size_t count) {
  if (static_cast<std::size_t>(element_count(shape)) != count) {
    throw InvalidArgumentError(fmt::format("the shape {} does not fit {}", shape_text(shape), counted(count, "value")));
  }
}

void detail::require_element_type(DType held, DType wanted) {
  if (held != wanted && !(holds_strings(held) && holds_strings(wanted))) {
    throw MismatchError(fmt::format("the tensor holds {}, not {}", dtype_name(held), dtype_name(wanted)));
  }
}

Tensor::Tensor(DType dtype, Shape shape) : Tensor(allocate_tensor(dtype, std::move(shape))) {
  validate(view());
  if (!holds_strings(dtype)) {
    std::memset(data(), 0, byte_size(dtype, shape_));
  }
}

Tensor Tensor::copy_of(const TensorView& source) {
  validate(source);
  Tensor copy = allocate_tensor(source.dtype, source.shape);
  copy_elements(source, copy.mutable_view());
  return copy;
}

}  // namespace tensorkeep
