#include "engine/read/piece_mapper.h"

#include <algorithm>

#include "core/crc32c.h"
#include "core/parallel.h"

namespace tensorkeep {

MappedTensor PieceMapper::map(const TensorInfo& tensor, const format::Piece& piece) {
  if (holds_strings(tensor.dtype) || piece.size == 0 || piece.offset % element_size(tensor.dtype) != 0) {
    return {};
  }
  std::shared_ptr<const char> mapping = files_.map(piece.file);
  if (!mapping) {
    return {};
  }
  const char* bytes = mapping.get() + piece.offset;
  if (piece.checksums.whole) {
    to_verify_.push_back({&tensor, &piece, bytes});
  }
  return {{tensor.dtype, tensor.shape, bytes}, std::move(mapping)};
}

void PieceMapper::verify(const IoOptions& io) const {
  constexpr std::uint64_t kRunBytes = std::uint64_t{4} << 20U;
  std::vector<std::string_view> runs;
  std::uint64_t total = 0;
  for (const Mapped& mapped : to_verify_) {
    for (std::uint64_t start = 0; start < mapped.piece->size; start += kRunBytes) {
      runs.emplace_back(mapped.bytes + start, std::min(kRunBytes, mapped.piece->size - start));
    }
    total += mapped.piece->size;
  }

  Progress progress(io, total);
  std::vector<std::uint32_t> crcs(runs.size());
  parallel_for(runs.size(), thread_count(io.threads), [&](std::size_t run, Scratch&) {
    crcs[run] = crc32c(runs[run]);
    progress.advance(runs[run].size());
  });

  std::size_t run = 0;
  for (const auto& [tensor, piece, bytes] : to_verify_) {
    std::uint32_t whole = 0;
    for (std::uint64_t start = 0; start < piece->size; start += kRunBytes, ++run) {
      whole = crc32c_combine(whole, crcs[run], runs[run].size());
    }
    if (whole != piece->checksums.whole) {
      files_.rethrow_about(piece->file, tensor->name, format::checksum_failure(piece->offset, piece->size));
    }
  }
}

}  // namespace tensorkeep
