#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/content_hash.h"
#include "tensorkeep/error.h"

namespace tensorkeep::format {

/// The unit in which raw numbers are moved and checked: small enough to be checksummed while still in cache.
constexpr std::uint64_t kChunkBytes = std::uint64_t{256} << 10;

/// A piece larger than this is stored with a CRC for each chunk, so that a part of it can be checked on its own.
constexpr std::uint64_t kLargePieceBytes = std::uint64_t{4} << 20;

constexpr std::uint64_t chunk_count(std::uint64_t size) { return (size + kChunkBytes - 1) / kChunkBytes; }

/// So many bytes at the start of a piece are enough to tell that most changed pieces have changed.
constexpr std::uint64_t kHeadBytes = 4096;

/// What an incremental save records of a piece, so that a later one can reuse it without reading it.
struct Fingerprint {
  /// Of the stored bytes, as combine_hashes gives it.
  ContentHash hash{};
  /// The CRC32C of the first kHeadBytes of a piece of numbers that has more.
  std::uint32_t head_crc = 0;
  /// How many saves in a row have reused its file, the last of them included.
  std::uint32_t reuses = 0;
  /// For a reused file, a digest of its size and version at that moment, and of the process that reused it.
  std::uint32_t file_stamp = 0;
};

/// The CRC32Cs of one stored piece, not masked.
struct Checksums {
  /// Of all its bytes. Nothing where the format has none.
  std::optional<std::uint32_t> whole{};
  /// Of each kChunkBytes in turn, the last one shorter; or none.
  std::vector<std::uint32_t> chunks{};
  /// Only from an incremental save.
  std::optional<Fingerprint> fingerprint{};
};

/// The hash of a piece, from those of each kChunkBytes in turn: that of its one chunk, or else the hash of theirs.
/// Threads can therefore share the work on one piece.
ContentHash combine_hashes(std::span<const ContentHash> chunks);

/// The CRC of a piece of `size` bytes, from those of its chunks.
std::uint32_t combine_chunks(std::span<const std::uint32_t> chunks, std::uint64_t size);

/// For bytes of a file that do not have the CRC stored for them. It names neither file nor tensor.
CorruptError checksum_failure(std::uint64_t offset, std::uint64_t size);

}  // namespace tensorkeep::format
