#include "tensor/dtypes.h"

#include <algorithm>
#include <array>

namespace tensorkeep {
namespace {

constexpr std::array kDTypes = std::to_array<DTypeTraits>({
    {DType::kFloat32, "float32", 4, NumberKind::kFloat, true},
    {DType::kFloat64, "float64", 8, NumberKind::kFloat, true},
    {DType::kInt32, "int32", 4, NumberKind::kSigned, true},
    {DType::kUInt8, "uint8", 1, NumberKind::kUnsigned, true},
    {DType::kInt16, "int16", 2, NumberKind::kSigned, true},
    {DType::kInt8, "int8", 1, NumberKind::kSigned, true},
    {DType::kString, "string", sizeof(std::string), NumberKind::kNone, false},
    {DType::kComplex64, "complex64", 8, NumberKind::kComplex, true},
    {DType::kInt64, "int64", 8, NumberKind::kSigned, true},
    {DType::kBool, "bool", 1, NumberKind::kBool, true},
    {DType::kQInt8, "qint8", 1, NumberKind::kSigned, true},
    {DType::kQUInt8, "quint8", 1, NumberKind::kUnsigned, true},
    {DType::kQInt32, "qint32", 4, NumberKind::kSigned, true},
    {DType::kBFloat16, "bfloat16", 2, NumberKind::kFloat, true},
    {DType::kQInt16, "qint16", 2, NumberKind::kSigned, false},
    {DType::kQUInt16, "quint16", 2, NumberKind::kUnsigned, false},
    {DType::kUInt16, "uint16", 2, NumberKind::kUnsigned, false},
    {DType::kComplex128, "complex128", 16, NumberKind::kComplex, true},
    {DType::kFloat16, "float16", 2, NumberKind::kFloat, false},
    {DType::kVariant, "variant", sizeof(std::string), NumberKind::kNone, false},
    {DType::kUInt32, "uint32", 4, NumberKind::kUnsigned, false},
    {DType::kUInt64, "uint64", 8, NumberKind::kUnsigned, false},
    {DType::kFloat8E5M2, "float8_e5m2", 1, NumberKind::kFloat, false},
    {DType::kFloat8E4M3Fn, "float8_e4m3fn", 1, NumberKind::kFloat, false},
    {DType::kFloat8E4M3Fnuz, "float8_e4m3fnuz", 1, NumberKind::kFloat, false},
    {DType::kFloat8E4M3B11Fnuz, "float8_e4m3b11fnuz", 1, NumberKind::kFloat, false},
    {DType::kFloat8E5M2Fnuz, "float8_e5m2fnuz", 1, NumberKind::kFloat, false},
    {DType::kInt4, "int4", 1, NumberKind::kSigned, true},
    {DType::kUInt4, "uint4", 1, NumberKind::kUnsigned, true},
    {DType::kInt2, "int2", 1, NumberKind::kSigned, false},
    {DType::kUInt2, "uint2", 1, NumberKind::kUnsigned, false},
    {DType::kFloat4E2M1Fn, "float4_e2m1fn", 1, NumberKind::kFloat, false},
    {DType::kFloat8E8M0Fnu, "float8_e8m0fnu", 1, NumberKind::kFloat, false},
    {DType::kFloat6E2M3Fn, "float6_e2m3fn", 1, NumberKind::kFloat, false},
    {DType::kFloat6E3M2Fn, "float6_e3m2fn", 1, NumberKind::kFloat, false},
});

constexpr DTypeTraits kUnknownDType = {DType{}, "unknown", 0, NumberKind::kNone, false};

}  // namespace

std::span<const DTypeTraits> known_dtypes() {
  return {kDTypes.begin(), std::ranges::find_if_not(kDTypes, is_in_tensorflow, &DTypeTraits::dtype)};
}

const DTypeTraits& traits_of(DType dtype) {
  const auto* found = std::ranges::find(kDTypes, dtype, &DTypeTraits::dtype);
  return found == kDTypes.end() ? kUnknownDType : *found;
}

std::string_view dtype_name(DType dtype) { return traits_of(dtype).name; }

std::optional<DType> dtype_from_name(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, &DTypeTraits::name);
  return found == kDTypes.end() ? std::nullopt : std::optional(found->dtype);
}

std::size_t element_size(DType dtype) { return traits_of(dtype).size; }

}  // namespace tensorkeep
