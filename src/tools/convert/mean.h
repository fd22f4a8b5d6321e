#pragma once

#include <functional>
#include <span>

#include "tools/common/tensor_expression.h"

namespace tensorkeep {

/// Whether values of `dtype` have a mean: the floating and the complex ones do.
bool is_averaged(DType dtype);

/// A function that gives the mean of one tensor from each of `sources`, all of one dtype and shape. Values
/// are summed in float64, in the order of the sources, and rounded once. The means share a fixed amount of memory, and
/// `sources` must outlive them.
std::function<Lazy(std::vector<const TensorInfo*>)> lazy_means(std::span<const Reader> sources);

}  // namespace tensorkeep
