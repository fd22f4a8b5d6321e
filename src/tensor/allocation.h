#pragma once

#include <vector>

#include "tensorkeep/tensor.h"

namespace tensorkeep {

/// A tensor whose numbers are uninitialised, for a caller that fills every one of them.
Tensor allocate_tensor(DType dtype, Shape shape);

struct TensorType {
  DType dtype;
  Shape shape;
};

/// Like allocate_tensor for each type, but packed into one block so that small tensors get huge pages too. Dropping one
/// of the tensors gives its pages back.
std::vector<Tensor> allocate_tensors(std::vector<TensorType> types);

}  // namespace tensorkeep
