#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <string>
#include <vector>

#include "engine/annotations.h"
#include "engine/read/catalogue.h"
#include "tensor/box.h"
#include "tensorkeep/repair.h"
#include "tensorkeep/storage.h"
#include "tensorkeep/tensor.h"

/// What the parsers of the read-only formats produce: tensors, and where and how each one is stored.
namespace tensorkeep {

/// Fills `out`, which has the shape of `box` and is not empty, with that part of a tensor that `file` stores.
using BoxDecoder = std::function<void(const ReadableFile& file, const Box& box, const MutableTensorView& out)>;

/// Fills dense memory with `count` elements of a tensor, from position `first` in the order in which they are stored.
using RunDecoder = std::function<void(const ReadableFile& file, std::int64_t first, std::int64_t count, void* out)>;

struct StoredArray {
  /// Its `bytes` matter only for strings.
  TensorInfo info;
  /// All the bytes that it needs. `piece.file` is the number of a member of a MemberStorage.
  format::Piece piece{};
  /// Null if the piece is bare row-major numbers, which go through the transfer engine.
  BoxDecoder decode{};
  /// For bare numbers.
  bool big_endian = false;
  /// `decode` checks a checksum of the format's own.
  bool is_checked = false;
  /// How much `decode` has to produce on the way, if that may be more than the tensor.
  std::uint64_t decoded_bytes = 0;
  /// Why it can be listed but not read, as for Catalogue::add_unreadable.
  std::exception_ptr defect{};
};

/// All that a parser found. The annotations give tensors by their position in `arrays`, which may be in any order.
struct ParsedFile {
  std::vector<StoredArray> arrays{};
  Annotations annotations{};
  /// As Annotations::warnings, where they end up.
  std::vector<std::string> warnings{};
  /// Damage that did not keep it from being opened, as for Source::flaws.
  std::vector<Problem> flaws{};
};

/// Makes `array` the numbers at `offset` whose neighbours lie `strides` bytes apart; none is negative. They are bare
/// numbers if the strides come to row-major order, and are gathered otherwise. Throws CorruptError on overflow.
void place_strided(StoredArray& array, std::uint64_t offset, const Strides& strides);

/// Gathers such numbers, whatever their order. The strides must have passed place_strided.
BoxDecoder strided_decoder(std::uint64_t offset, Strides strides, bool big_endian);

/// The strides of dense elements whose first axis varies fastest, as in Fortran. The shape's size must be valid.
Strides column_major_strides(DType dtype, const Shape& shape);

/// Decodes boxes through runs. If the elements are stored in column-major order, all of them are decoded each time.
BoxDecoder decoder_of_runs(Shape shape, RunDecoder decode, bool column_major = false);

/// Decodes strings of `width` bytes each that lie side by side from `offset` on, less the NULs that pad them.
RunDecoder padded_strings(std::uint64_t offset, std::uint64_t width);

/// An array whose few `values` were part of a header of the member `member`.
StoredArray array_of_values(std::string name, std::uint32_t member, Tensor values);

}  // namespace tensorkeep
