#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace tensorkeep {

/// An element type, numbered as in TensorFlow's files.
///
/// Types narrower than a byte take one byte each, with the value in the low bits. In memory, an element of kString or
/// kVariant is a `std::string`; a variant's is its serialized form, which tensorkeep does not interpret.
/// A file from a newer TensorFlow may list a number that has no name here: such a tensor is listed but cannot be read.
enum class DType : std::int32_t {
  kFloat32 = 1,
  kFloat64 = 2,
  kInt32 = 3,
  kUInt8 = 4,
  kInt16 = 5,
  kInt8 = 6,
  kString = 7,
  kComplex64 = 8,
  kInt64 = 9,
  kBool = 10,
  kQInt8 = 11,
  kQUInt8 = 12,
  kQInt32 = 13,
  kBFloat16 = 14,
  kQInt16 = 15,
  kQUInt16 = 16,
  kUInt16 = 17,
  kComplex128 = 18,
  kFloat16 = 19,
  kVariant = 21,
  kUInt32 = 22,
  kUInt64 = 23,
  kFloat8E5M2 = 24,
  kFloat8E4M3Fn = 25,
  kFloat8E4M3Fnuz = 26,
  kFloat8E4M3B11Fnuz = 27,
  kFloat8E5M2Fnuz = 28,
  kInt4 = 29,
  kUInt4 = 30,
  kInt2 = 31,
  kUInt2 = 32,
  kFloat4E2M1Fn = 33,
  /// TensorFlow has no numbers for these three, so only safetensors can hold them.
  kFloat8E8M0Fnu = 1001,
  kFloat6E2M3Fn = 1002,
  kFloat6E3M2Fn = 1003,
};

/// TensorFlow's Python name for `dtype`, such as "float16", or "unknown".
std::string_view dtype_name(DType dtype);

/// The inverse of dtype_name.
std::optional<DType> dtype_from_name(std::string_view name);

/// The bytes that one element takes in memory: `sizeof(std::string)` for kString and kVariant, 0 for an unknown dtype.
std::size_t element_size(DType dtype);

/// Whether elements are `std::string` objects instead of plain numbers.
constexpr bool holds_strings(DType dtype) { return dtype == DType::kString || dtype == DType::kVariant; }

/// The dtype whose elements are the C++ type `T`.
template <typename T>
constexpr DType dtype_of() {
  using Plain = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<Plain, float>) {
    return DType::kFloat32;
  } else if constexpr (std::is_same_v<Plain, double>) {
    return DType::kFloat64;
  } else if constexpr (std::is_same_v<Plain, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_same_v<Plain, std::complex<float>>) {
    return DType::kComplex64;
  } else if constexpr (std::is_same_v<Plain, std::complex<double>>) {
    return DType::kComplex128;
  } else if constexpr (std::is_same_v<Plain, std::string>) {
    return DType::kString;
  } else {
    static_assert(std::is_integral_v<Plain> && sizeof(Plain) <= 8, "no dtype has elements of this type");
    constexpr bool kSigned = std::is_signed_v<Plain>;
    switch (sizeof(Plain)) {
      case 1:
        return kSigned ? DType::kInt8 : DType::kUInt8;
      case 2:
        return kSigned ? DType::kInt16 : DType::kUInt16;
      case 4:
        return kSigned ? DType::kInt32 : DType::kUInt32;
      default:
        return kSigned ? DType::kInt64 : DType::kUInt64;
    }
  }
}

}  // namespace tensorkeep
