#pragma once

#include "formats/common/header_reader.h"
#include "formats/common/stored_array.h"

namespace tensorkeep::graph {

/// Fills in `array` for the TensorProto `message`, as far as it gets. No values are read.
void describe_tensor_proto(ByteCursor message, StoredArray& array);

}  // namespace tensorkeep::graph
