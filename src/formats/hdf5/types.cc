#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/memory.h"
#include "formats/hdf5/records.h"

namespace tensorkeep::hdf5 {
namespace {

enum TypeClass : unsigned {
  kInteger = 0,
  kFloat = 1,
  kString = 3,
  kOpaque = 5,
  kCompound = 6,
  kEnum = 8,
  kVariable = 9
};

/// The start that all datatypes share.
struct TypeHeader {
  unsigned type_class;
  unsigned version;
  std::uint64_t bits;
  std::uint64_t size;
};

TypeHeader take_type_header(ByteCursor& cursor) {
  const unsigned first = cursor.take_byte();
  const std::uint64_t bits = cursor.take_number(3);
  return {first & 15U, first >> 4U, bits, cursor.take_number(4)};
}

Datatype other_type(std::string description) { return {.description = std::move(description)}; }

Datatype take_number_type(ByteCursor& cursor, const TypeHeader& header) {
  if (header.type_class != kInteger && header.type_class != kFloat) {
    return other_type("a nested type");
  }
  const bool fills_its_bytes = cursor.take_number(4) == header.size * 8 << 16U;
  std::string name = fmt::format("{}int{}", (header.bits & 8U) != 0 ? "" : "u", header.size * 8);
  if (header.type_class == kFloat) {
    // The place and size of the exponent, those of the mantissa, and the bias.
    constexpr std::array<std::pair<std::uint64_t, std::string_view>, 4> kLayouts = {{{0x00000F'0A00050A, "float16"},
                                                                                     {0x00007F'07000807, "bfloat16"},
                                                                                     {0x00007F'17000817, "float32"},
                                                                                     {0x0003FF'34000B34, "float64"}}};
    const std::uint64_t layout = cursor.take_number(8);
    const auto* known = std::ranges::find(kLayouts, layout, &std::pair<std::uint64_t, std::string_view>::first);
    name = known == kLayouts.end() || (header.bits & 64U) != 0 ? "" : known->second;
  }
  const std::optional<DType> dtype = dtype_from_name(name);
  if (!dtype || !fills_its_bytes || element_size(*dtype) != header.size) {
    return other_type(fmt::format("an unusual number type of {} bytes", header.size));
  }
  return {Datatype::Kind::kNumber, *dtype, header.size, (header.bits & 1U) != 0};
}

std::string take_member_name(ByteCursor& cursor, const TypeHeader& header) {
  std::string name = cursor.take_until('\0');
  cursor.skip(header.version < 3 ? round_up(name.size() + 1, 8) - name.size() - 1 : 0);
  return name;
}

/// h5py stores a complex number as a record of the fields "r" and "i".
Datatype take_compound_type(ByteCursor& cursor, const TypeHeader& header) {
  const std::uint64_t half = header.size / 2;
  std::array<Datatype, 2> parts;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    if ((header.bits & UINT16_MAX) != 2 || take_member_name(cursor, header) != (index == 0 ? "r" : "i") ||
        cursor.take_number(header.version < 3 ? 4 : 1) != index * half) {
      return other_type("a compound type");
    }
    cursor.skip(header.version == 1 ? 28 : 0);  // The dimensions that a field may have.
    parts.at(index) = take_number_type(cursor, take_type_header(cursor));
    if (parts.at(index).size * 2 != header.size || parts.at(index).big_endian != parts[0].big_endian ||
        parts.at(index).dtype != (half == 4 ? DType::kFloat32 : DType::kFloat64)) {
      return other_type("a compound type");
    }
  }
  return {Datatype::Kind::kNumber, half == 4 ? DType::kComplex64 : DType::kComplex128, header.size,
          parts[0].big_endian};
}

/// h5py stores a bool as an enumeration of FALSE and TRUE. Any other is given as its numbers.
Datatype take_enum_type(ByteCursor& cursor, const TypeHeader& header) {
  Datatype base = take_number_type(cursor, take_type_header(cursor));
  if (base.size == 1 && (header.bits & UINT16_MAX) == 2 && take_member_name(cursor, header) == "FALSE" &&
      take_member_name(cursor, header) == "TRUE" && cursor.take_number(2) == 0x0100) {
    base.dtype = DType::kBool;
  }
  return base;
}

}  // namespace

Datatype take_datatype(ByteCursor& cursor) {
  const TypeHeader header = take_type_header(cursor);
  if (header.size == 0) {
    throw_damaged("datatype", cursor);
  }
  switch (header.type_class) {
    case kInteger:
    case kFloat:
      return take_number_type(cursor, header);
    case kString:
      return {Datatype::Kind::kPaddedString, DType::kString, header.size};
    case kOpaque:
      return header.size == 2 ? Datatype{Datatype::Kind::kOpaquePair, DType::kBFloat16, 2}
                              : other_type("an opaque type");
    case kCompound:
      return take_compound_type(cursor, header);
    case kEnum:
      return take_enum_type(cursor, header);
    case kVariable:
      return (header.bits & 15U) == 1 ? Datatype{Datatype::Kind::kHeapString, DType::kString, 16}
                                      : other_type("sequences of varying length");
    default:
      return other_type("a type of times, bit fields, references or arrays");
  }
}

std::optional<Shape> read_dataspace(ByteCursor cursor) {
  constexpr unsigned kNull = 2;
  const unsigned version = cursor.take_byte();
  Shape shape(cursor.take_byte());
  cursor.skip(1);
  if (version != 1 && version != 2) {
    throw_damaged("dataspace", cursor);
  }
  if (cursor.take_number(version == 1 ? 5 : 1) == kNull && version == 2) {
    return std::nullopt;
  }
  for (std::int64_t& size : shape) {
    size = static_cast<std::int64_t>(cursor.take_number(8));
  }
  return shape;
}

}  // namespace tensorkeep::hdf5
