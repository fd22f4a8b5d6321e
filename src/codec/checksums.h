#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tensorkeep/error.h"

namespace tensorkeep::format {

/// The unit in which raw numbers are moved and checked: small enough to be checksummed while still in cache.
constexpr std::uint64_t kChunkBytes = std::uint64_t{256} << 10;

/// A piece larger than this is stored with a CRC for each chunk, so that a part of it can be checked on its own.
constexpr std::uint64_t kLargePieceBytes = std::uint64_t{4} << 20;

constexpr std::uint64_t chunk_count(std::uint64_t size) { return (size + kChunkBytes - 1) / kChunkBytes; }

/// The CRC32Cs of one stored piece, not masked.
struct Checksums {
  /// Of all its bytes. Nothing where the format has none.
  std::optional<std::uint32_t> whole{};
  /// Of each kChunkBytes in turn, the last one shorter; or none.
  std::vector<std::uint32_t> chunks{};
};

/// The CRC of a piece of `size` bytes, from those of its chunks.
std::uint32_t combine_chunks(std::span<const std::uint32_t> chunks, std::uint64_t size);

/// For bytes of a file that do not have the CRC stored for them. It names neither file nor tensor.
CorruptError checksum_failure(std::uint64_t offset, std::uint64_t size);

}  // namespace tensorkeep::format
