#pragma once

#include <memory>
#include <string>
#include <vector>

#include "checkpoint/open_checkpoint.h"
#include "tools/common/tensor_expression.h"

namespace tensorkeep {

/// Permutes tensors that are too large for memory by way of a temporary file.
///
/// Every batch of a transposed tensor is spread over all of its input, so streaming one would read the input once per
/// batch. Instead each block of the input is permuted once and stored as a slice of the result, from which a batch then
/// needs one short run.
class Spill {
 public:
  /// Like lazy_permuted. The result may need `write` before it is filled, and this object must outlive it.
  Lazy permuted(Lazy input, const std::vector<std::size_t>& axes);

  /// Writes the file, if any is needed: beside `destination`, or in TMPDIR if that is not on a file system. The file
  /// loses its name as soon as it is written.
  void write(const std::string& destination, const IoOptions& io);

 private:
  struct Entry {
    Lazy value;
    std::vector<Box> blocks;
  };

  std::unique_ptr<Source> write_file(const std::shared_ptr<Storage>& storage, const std::string& path,
                                     const IoOptions& io) const;

  std::vector<Entry> entries_;
  std::unique_ptr<const OpenCheckpoint> file_;
};

}  // namespace tensorkeep
