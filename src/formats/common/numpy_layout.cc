#include "formats/common/numpy_layout.h"

#include <fmt/core.h>

#include "codec/wire.h"
#include "core/integers.h"
#include "core/text.h"
#include "storage/files.h"
#include "tensor/copy.h"

namespace tensorkeep {
namespace {

RunDecoder unicode_strings(std::uint64_t offset, const NumpyType& type) {
  return [=](const ReadableFile& file, std::int64_t first, std::int64_t count, void* out) {
    const std::string bytes = read_range(file, offset + first * type.size, count * type.size);
    for (std::int64_t index = 0; index < count; ++index) {
      std::string text;
      for (std::uint64_t at = 0; at < type.size; at += 4) {
        const auto stored = format::load_fixed<std::uint32_t>(&bytes[index * type.size + at]);
        const std::uint32_t code = type.big_endian ? __builtin_bswap32(stored) : stored;
        if (code > 0x10FFFF) {
          throw CorruptError("one of its strings has a character that does not exist, so the file is damaged");
        }
        append_utf8(text, code);
      }
      text.resize(text.find_last_not_of('\0') + 1);
      static_cast<std::string*>(out)[index] = std::move(text);
    }
  };
}

}  // namespace

NumpyType parse_numpy_type(std::string_view spelling) {
  const std::string_view rest = spelling.substr(spelling.find_first_of("<>|=") == 0 ? 1 : 0);
  const std::optional<std::uint32_t> number = parse_integer<std::uint32_t>(rest.substr(rest.empty() ? 0 : 1));
  const std::uint32_t count = number.value_or(0);
  const char kind = number ? rest[0] : '\0';
  NumpyType type{DType::kString, std::uint64_t{count} * (kind == 'U' ? 4 : 1), spelling.starts_with('>'), kind == 'U'};
  if (kind == 'S' || kind == 'U') {
    return type;
  }
  const std::string_view family = kind == 'f'   ? "float"
                                  : kind == 'i' ? "int"
                                  : kind == 'u' ? "uint"
                                  : kind == 'c' ? "complex"
                                                : "?";
  const std::optional<DType> dtype =
      rest == "b1" ? DType::kBool : dtype_from_name(fmt::format("{}{}", family, type.size * 8));
  if (!dtype) {
    throw UnsupportedError(fmt::format(
        "its elements have NumPy's type {}, which no dtype stands for{}", quote(spelling),
        kind == 'V' && count <= 2 ? "; NumPy saves bfloat16 and the narrow floats so, without saying which" : ""));
  }
  type.dtype = *dtype;
  return type;
}

void place_numpy_array(StoredArray& array, const NumpyType& type, bool column_major, std::uint64_t offset) {
  const Shape& shape = array.info.shape;
  array.info.dtype = type.dtype;
  array.big_endian = type.big_endian;
  if (byte_size(type.dtype, shape) == 0) {
    return;
  }
  if (!holds_strings(type.dtype)) {
    place_strided(array, offset,
                  column_major ? column_major_strides(type.dtype, shape) : dense_strides(type.dtype, shape));
    return;
  }
  if (__builtin_mul_overflow(element_count(shape), type.size, &array.piece.size)) {
    throw CorruptError("its size is impossible");
  }
  array.piece.offset = offset;
  array.info.bytes = array.piece.size;
  array.decode = decoder_of_runs(
      shape, type.is_unicode ? unicode_strings(offset, type) : padded_strings(offset, type.size), column_major);
}

}  // namespace tensorkeep
