#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <span>
#include <vector>

#include "codec/checksums.h"
#include "tensorkeep/reader.h"

namespace tensorkeep::format {

/// Where one whole tensor, or one slice of one, is stored.
struct Piece {
  /// The shard.
  std::uint32_t file = 0;
  /// Its bytes; for V1, those of the table block that holds it.
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  Checksums checksums{};
};

/// What a checkpoint holds, in terms that are the same for every format.
class Catalogue {
 public:
  /// Adds a tensor with one piece for each of its slices, or with one piece if it has none.
  /// Names must be added in rising order.
  void add(TensorInfo info, std::span<Piece> pieces);

  /// Adds a tensor that can be listed but not read. `why` is thrown to those who try; it names neither file nor tensor.
  void add_unreadable(TensorInfo info, std::exception_ptr why);

  void reserve(std::size_t tensors);

  std::span<const TensorInfo> tensors() const { return tensors_; }

  /// The pieces of `tensors()[tensor]`. Throws the reason if it is unreadable.
  std::span<const Piece> pieces(std::size_t tensor) const;

 private:
  std::vector<TensorInfo> tensors_;
  std::vector<Piece> pieces_;
  std::vector<std::size_t> first_piece_;
  std::map<std::size_t, std::exception_ptr> unreadable_;
};

/// Throws UnsupportedError for a dtype that a file names but tensorkeep does not know.
void require_known_dtype(DType dtype);

/// Appends a slice that a file lists. Throws UnsupportedError past the limit on their number.
void add_stored_slice(TensorInfo& info, Slice slice);

/// Runs `describe`, and returns what it throws as a reason for Catalogue::add_unreadable, or null. A wrong shape or
/// slice that came from a file is damage, so an InvalidArgumentError turns into a CorruptError.
template <typename Describe>
std::exception_ptr defect_of(const Describe& describe) {
  try {
    describe();
    return nullptr;
  } catch (const InvalidArgumentError& error) {
    return std::make_exception_ptr(CorruptError(error.what()));
  } catch (const Error&) {
    return std::current_exception();
  }
}

}  // namespace tensorkeep::format
