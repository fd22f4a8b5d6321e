#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "tools/common/description.h"
#include "tools/inspect/numpy_index.h"

namespace tensorkeep {

/// One tensor, or a part of it, streamed as text or in NumPy's format. Reads throw what a Reader's do.
class TensorOutput {
 public:
  /// Receives the output in order.
  using Sink = std::function<void(std::string_view bytes)>;

  /// `path` is as for Reader::open, `name` is any name of the tensor, and `index` is as for parse_index.
  TensorOutput(std::string_view path, std::string_view name, std::string_view index, IoOptions io);

  /// How many values the part has.
  std::int64_t size() const { return element_count(part_.shape); }

  /// Text that loses nothing, for the first `most` values: a line for each row of the last axis, and an empty line
  /// between matrices.
  void write_text(std::int64_t most, const Sink& sink) const;

  /// These throw UnsupportedError for a dtype that a .npy file cannot hold.
  void write_npy(const Sink& sink) const;
  /// The file appears whole or not at all. One that exists is replaced only with `force`.
  void save_npy(const std::string& path, bool force) const;

 private:
  std::string context() const;
  std::string npy_header() const;
  /// Passes the part to `visit` in row-major order, until that returns false.
  void for_each_tile(std::int64_t tile_elements, const std::function<bool(const Tensor&)>& visit) const;

  IoOptions io_;
  Description tensors_;
  const TensorInfo& tensor_;
  IndexedPart part_;
};

}  // namespace tensorkeep
