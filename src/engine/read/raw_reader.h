#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/once_map.h"
#include "engine/read/source.h"

namespace tensorkeep {

/// The transfer engine for pieces that are stored as bare row-major numbers. It splits large ones into chunks, joins
/// small neighbours into one request, reads straight into the caller's memory where it can, and checks each chunk while
/// it is still in cache. Any number of threads may use one.
///
/// The first partial read of a large piece that has only a whole CRC streams all of it, and remembers the CRC of each
/// chunk so that later ones need not.
class RawReader {
 public:
  /// `files` must outlive this object.
  explicit RawReader(const FileTable& files, bool big_endian = false) : files_(files), big_endian_(big_endian) {}

  /// As Source::read.
  void read(std::span<const PieceRead> reads, const ReadOptions& options, Progress& progress) const;

 private:
  const FileTable& files_;
  bool big_endian_;
  OnceMap<const format::Piece*, std::vector<std::uint32_t>> learned_chunks_;
};

}  // namespace tensorkeep
