#pragma once

#include "tensorkeep/reader.h"
#include "tensorkeep/writer.h"

namespace tensorkeep {

/// One of `reader`'s tensors, unchanged, for a Writer to stream. `reader` must outlive the commit.
inline StreamedTensor streamed_copy(const Reader& reader, const TensorInfo& tensor) {
  return {.dtype = tensor.dtype,
          .shape = tensor.shape,
          .produce = [&reader, &tensor](const Slice& part,
                                        const MutableTensorView& out) { reader.read_into(tensor.name, out, part); },
          .string_bytes = holds_strings(tensor.dtype) ? tensor.bytes : 0};
}

}  // namespace tensorkeep
