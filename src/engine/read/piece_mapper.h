#pragma once

#include <vector>

#include "engine/read/catalogue.h"
#include "engine/read/file_table.h"

namespace tensorkeep {

/// Maps pieces of plain numbers into memory, and then checks them all where they lie.
class PieceMapper {
 public:
  /// `files` must outlive this object.
  explicit PieceMapper(const FileTable& files) : files_(files) {}

  /// The whole `tensor`, not yet checked, which is stored as `piece` within its file. It has no owner if it cannot be
  /// mapped: strings, numbers that the file leaves misaligned, and all on a storage without mappings.
  MappedTensor map(const TensorInfo& tensor, const format::Piece& piece);

  /// Throws CorruptError unless all that was mapped has its stored checksum.
  void verify(const IoOptions& io) const;

 private:
  struct Mapped {
    const TensorInfo* tensor;
    const format::Piece* piece;
    const char* bytes;
  };

  const FileTable& files_;
  std::vector<Mapped> to_verify_;
};

}  // namespace tensorkeep
