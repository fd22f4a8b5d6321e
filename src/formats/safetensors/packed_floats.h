#pragma once

#include <cstdint>
#include <optional>

#include "engine/read/raw_reader.h"
#include "engine/write/write_plan.h"

/// safetensors packs floats of 4 and 6 bits with no gaps, the first in the lowest bits. In memory each takes a byte.
namespace tensorkeep {

/// 0 for a dtype whose values are stored as they lie in memory.
int packed_bits(DType dtype);

/// The bytes that such a tensor takes in a file; nothing if it would end within a byte, which the format forbids.
/// Throws InvalidArgumentError for a shape that no tensor can have.
std::optional<std::uint64_t> stored_size(DType dtype, const Shape& shape);

/// Carries out one read of a packed tensor.
void read_packed(const RawReader& bytes, const PieceRead& read, const ReadOptions& options, Progress& progress);

/// The stored bytes of a packed `item`, which must outlive the result.
WriteItem packed_bytes_of(const WriteItem& item);

}  // namespace tensorkeep
