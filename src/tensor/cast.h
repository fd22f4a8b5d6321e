#pragma once

#include <cstddef>

#include "tensorkeep/dtype.h"

namespace tensorkeep {

/// Whether elements of `dtype` are numbers or booleans, and so can be cast.
bool is_numeric(DType dtype);

/// The dtype of each half of a complex number. Any other dtype is returned as it is.
DType real_dtype_of(DType dtype);

/// Converts `count` dense elements, on the calling thread. The two runs must not overlap, and need no alignment.
///
/// Each result is the value of `to` that is nearest to the exact input, ties to even: nothing is rounded twice. A
/// boolean is whether the input differs from zero. Quantized types count as bare integers.
///
/// Returns how many values were beyond what `to` can express. Such a value becomes an infinity in a floating type that
/// has one, else NaN if it has that, and otherwise the nearer end of the range. Also counted: a NaN that became zero
/// for want of one, and a dropped imaginary part other than zero.
///
/// Throws UnsupportedError unless both dtypes are numeric.
std::size_t cast_elements(DType from, const void* in, DType to, void* out, std::size_t count);

}  // namespace tensorkeep
