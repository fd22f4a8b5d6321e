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

/// Like allocate_tensor for each type. If they fill a huge page they are packed into one block, so that small tensors
/// get huge pages too. Either way, a tensor that outlives the others holds about its own memory.
std::vector<Tensor> allocate_tensors(std::vector<TensorType> types);

}  // namespace tensorkeep
