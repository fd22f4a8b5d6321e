#pragma once

#include <span>
#include <string>

#include "tensorkeep/reader.h"
#include "tools/common/tensor_expression.h"

/// Tensors that a V2 checkpoint must list but need not store. Their entries all point at one run of zeros.
namespace tensorkeep {

/// Zeros of the dtype and shape of `tensor`, which holds numbers.
Lazy lazy_zeros(const TensorInfo& tensor);

/// Adds `blanks`, with their slices, to the index of the checkpoint at `prefix`. Its tensor `carrier` must be zeros,
/// stored whole, and at least as large as any of them.
void add_blank_tensors(const std::string& prefix, const std::string& carrier, std::span<const TensorInfo* const> blanks,
                       const IoOptions& io, bool durable);

}  // namespace tensorkeep
