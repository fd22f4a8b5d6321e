#pragma once

#include <cstdint>
#include <string_view>

#include "formats/common/stored_array.h"

namespace tensorkeep {

/// An element type as NumPy spells it.
struct NumpyType {
  DType dtype{};
  /// The bytes of one stored element.
  std::uint64_t size = 0;
  bool big_endian = false;
  /// For strings: they are UTF-32, and not bytes.
  bool is_unicode = false;
};

/// Reads a spelling such as "<f4" or "|S12". Throws UnsupportedError for a type that no dtype stands for.
NumpyType parse_numpy_type(std::string_view spelling);

/// Makes `array`, which has its shape, the elements that NumPy stored side by side at `offset`.
void place_numpy_array(StoredArray& array, const NumpyType& type, bool column_major, std::uint64_t offset);

}  // namespace tensorkeep
