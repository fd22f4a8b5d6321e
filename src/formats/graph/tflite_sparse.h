#pragma once

#include "formats/common/stored_array.h"
#include "formats/graph/flat_tables.h"

namespace tensorkeep::graph {

/// Decodes `array`, whose piece has just the numbers that `sparsity` gives a place, with zeros for all others.
/// `sparsity` is a table of TensorFlow Lite's SparsityParameters. Throws CorruptError if it does not fit the shape.
RunDecoder sparse_numbers(FlatFile& flat, FlatFile::Table sparsity, const StoredArray& array);

}  // namespace tensorkeep::graph
