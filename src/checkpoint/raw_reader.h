#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "checkpoint/source.h"

namespace tensorkeep {

/// The transfer engine for pieces that are stored as bare row-major numbers. It splits large ones into chunks, joins
/// small neighbours into one request, reads straight into the caller's memory where it can, and checks each chunk while
/// it is still in cache. Any number of threads may use one.
///
/// The first partial read of a piece that has only a whole CRC streams all of it, and remembers the CRC of each chunk
/// so that later ones need not.
class RawReader {
 public:
  /// `files` must outlive this object.
  explicit RawReader(const FileTable& files, bool big_endian = false) : files_(files), big_endian_(big_endian) {}

  /// As Source::read.
  void read(std::span<const PieceRead> reads, const ReadOptions& options, Progress& progress) const;

 private:
  /// The chunk CRCs of a piece, from streaming it. They never change once `known`.
  struct Learned {
    std::mutex mutex;
    bool known = false;
    std::vector<std::uint32_t> chunks;
  };

  Learned& learned_for(const format::Piece& piece) const;

  const FileTable& files_;
  bool big_endian_;
  mutable std::mutex mutex_;
  mutable std::map<const format::Piece*, Learned> learned_;
};

}  // namespace tensorkeep
