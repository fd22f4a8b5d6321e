#pragma once

#include <cstddef>

#include "tensorkeep/dtype.h"

/// Vectorised conversions between float32 and each other floating type. cast.h builds every cast from them.
namespace tensorkeep {

/// Converts `count` dense elements and returns how many were beyond the target's range.
using FloatKernel = std::size_t (*)(const char* in, char* out, std::size_t count);

/// From float32 to the nearest value of the floating type `to`, in the best code that this processor runs.
FloatKernel kernel_from_float32(DType to);

/// From the floating type `from` to the nearest float32.
FloatKernel kernel_to_float32(DType from);

}  // namespace tensorkeep
