#pragma once

#include <cstddef>
#include <cstdint>

#include "tensor/box.h"
#include "tensorkeep/tensor.h"

namespace tensorkeep {

Strides dense_strides(DType dtype, const Shape& shape);

/// Whether the elements lie side by side in row-major order and in this machine's byte order.
bool is_dense(const TensorView& view);
bool is_dense(const MutableTensorView& view);

/// The part `box` of a view, over the same memory.
TensorView subview(const TensorView& view, const Box& box);
MutableTensorView subview(const MutableTensorView& view, const Box& box);

/// Throws InvalidArgumentError unless a view that came from a caller is consistent in itself.
void validate(const TensorView& view);
void validate(const MutableTensorView& view);

/// Copies logical values between views of one dtype and shape, whatever their strides, on the calling thread.
/// A transposing copy is cache-blocked.
void copy_elements(const TensorView& from, const MutableTensorView& to);

/// Reverses the bytes of each number, or of each half of a complex one, in `count` dense elements.
void swap_bytes(DType dtype, void* elements, std::size_t count);

}  // namespace tensorkeep
