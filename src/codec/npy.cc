#include "codec/npy.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "codec/wire.h"
#include "core/memory.h"
#include "tensor/dtypes.h"

namespace tensorkeep::format {
namespace {

std::optional<char> npy_kind(const DTypeTraits& traits) {
  constexpr std::array kNarrowIntegers = {DType::kInt4, DType::kUInt4, DType::kInt2, DType::kUInt2};
  if (std::ranges::count(kNarrowIntegers, traits.dtype) > 0) {
    return std::nullopt;
  }
  switch (traits.kind) {
    case NumberKind::kFloat:
      return traits.size > 1 && traits.dtype != DType::kBFloat16 ? std::optional('f') : std::nullopt;
    case NumberKind::kComplex:
      return 'c';
    case NumberKind::kSigned:
      return 'i';
    case NumberKind::kUnsigned:
      return 'u';
    case NumberKind::kBool:
      return 'b';
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<std::string> npy_header(DType dtype, const Shape& shape) {
  const DTypeTraits& traits = traits_of(dtype);
  const std::optional<char> kind = npy_kind(traits);
  if (!kind) {
    return std::nullopt;
  }
  std::string sizes;
  for (const std::int64_t size : shape) {
    sizes += fmt::format("{},", size);
  }
  std::string fields = fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                   traits.size == 1 ? '|' : '<', *kind, traits.size, sizes);

  // Version 1.0 has a 16-bit length, which the limit on rank keeps us within. The data starts at a multiple of 64.
  std::string header("\x93NUMPY\x01\x00", 8);
  const std::size_t before_fields = header.size() + sizeof(std::uint16_t);
  fields.resize(round_up(before_fields + fields.size() + 1, 64) - before_fields, ' ');
  fields.back() = '\n';
  append_fixed(header, static_cast<std::uint16_t>(fields.size()));
  return header + fields;
}

}  // namespace tensorkeep::format
