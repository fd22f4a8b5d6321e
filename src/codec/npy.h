#pragma once

#include <optional>
#include <string>

#include "tensorkeep/dtype.h"
#include "tensorkeep/slice.h"

namespace tensorkeep::format {

/// What precedes the row-major bytes in a `.npy` file. Quantized types become plain integers. Nothing for a dtype that
/// NumPy cannot name without another package or a pickle: strings, bfloat16 and the narrow types.
std::optional<std::string> npy_header(DType dtype, const Shape& shape);

}  // namespace tensorkeep::format
