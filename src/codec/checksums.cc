#include "codec/checksums.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/crc32c.h"

namespace tensorkeep::format {

std::uint32_t combine_chunks(std::span<const std::uint32_t> chunks, std::uint64_t size) {
  std::uint32_t whole = 0;
  for (const std::uint32_t chunk : chunks) {
    const std::uint64_t chunk_size = std::min(size, kChunkBytes);
    whole = whole == 0 ? chunk : crc32c_combine(whole, chunk, chunk_size);
    size -= chunk_size;
  }
  return whole;
}

ContentHash combine_hashes(std::span<const ContentHash> chunks) {
  return chunks.size() == 1 ? chunks[0]
                            : content_hash({reinterpret_cast<const char*>(chunks.data()), chunks.size_bytes()});
}

CorruptError checksum_failure(std::uint64_t offset, std::uint64_t size) {
  return CorruptError(
      fmt::format("the {} bytes at offset {} fail their checksum, so the file is damaged", size, offset));
}

}  // namespace tensorkeep::format
