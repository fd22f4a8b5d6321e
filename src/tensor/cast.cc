#include "tensor/cast.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "tensor/dtypes.h"
#include "tensor/float_kernels.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

/// Holds every value of every integer dtype, signed or not.
using WideInteger = __int128;

/// Casts in several steps go this many elements at a time, through buffers on the stack.
constexpr std::size_t kCastBlock = 1024;

template <typename T>
using CastBuffer = std::array<T, kCastBlock>;

template <typename T>
char* buffer_bytes(CastBuffer<T>& buffer) {
  return reinterpret_cast<char*>(buffer.data());
}

template <typename T>
T number_at(const char* elements, std::size_t index) {
  T value;
  std::memcpy(&value, elements + index * sizeof value, sizeof value);
  return value;
}

/// How an integer dtype lies in its bytes.
struct IntegerLayout {
  explicit IntegerLayout(const DTypeTraits& traits)
      : size(traits.size), bits(static_cast<int>(traits.size) * 8), is_signed(traits.kind == NumberKind::kSigned) {
    if (traits.dtype == DType::kInt4 || traits.dtype == DType::kUInt4) {
      bits = 4;
    } else if (traits.dtype == DType::kInt2 || traits.dtype == DType::kUInt2) {
      bits = 2;
    }
  }

  std::uint64_t mask() const { return ~std::uint64_t{0} >> (64 - bits); }
  WideInteger highest() const { return mask() >> (is_signed ? 1 : 0); }
  WideInteger lowest() const { return is_signed ? -highest() - 1 : 0; }

  std::size_t size;
  int bits;
  bool is_signed;
};

template <typename Word>
void load_words(IntegerLayout layout, const char* in, WideInteger* out, std::size_t count) {
  const int unused = 64 - layout.bits;
  for (std::size_t index = 0; index < count; ++index) {
    const std::uint64_t raised = std::uint64_t{number_at<Word>(in, index)} << unused;
    out[index] = layout.is_signed ? WideInteger{static_cast<std::int64_t>(raised) >> unused} : raised >> unused;
  }
}

void load_integers(const DTypeTraits& from, const char* in, WideInteger* out, std::size_t count) {
  if (from.kind == NumberKind::kBool) {
    std::transform(in, in + count, out, [](char byte) { return byte != 0 ? 1 : 0; });
    return;
  }
  const auto load = from.size == 1   ? load_words<std::uint8_t>
                    : from.size == 2 ? load_words<std::uint16_t>
                    : from.size == 4 ? load_words<std::uint32_t>
                                     : load_words<std::uint64_t>;
  load(IntegerLayout(from), in, out, count);
}

/// Stores the nearest value that the dtype has, and returns how many were beyond its range.
std::size_t store_integers(IntegerLayout layout, const WideInteger* in, char* out, std::size_t count) {
  std::size_t lost = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const WideInteger held = std::clamp(in[index], layout.lowest(), layout.highest());
    lost += held != in[index] ? 1 : 0;
    const std::uint64_t word = layout.mask() & static_cast<std::uint64_t>(held);
    std::memcpy(out + index * layout.size, &word, layout.size);
  }
  return lost;
}

/// Of the two float32 values around an inexact `value`, the one whose last bit is set. That bit records that something
/// was dropped, so rounding the result to a narrower type gives what rounding `value` itself would.
float rounded_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const std::uint32_t went_outward = std::abs(static_cast<double>(nearest)) > std::abs(value) ? 1 : 0;
  const std::uint32_t inexact = static_cast<double>(nearest) != value ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - went_outward) | inexact);
}

/// The same for an integer that a float64 may not hold: its last 11 bits become one bit that says whether any was set.
WideInteger rounded_to_odd(WideInteger value) {
  constexpr WideInteger kLargestExact = WideInteger{1} << 53;
  constexpr WideInteger kDropped = (1 << 11) - 1;
  const bool is_exact = (-kLargestExact <= value && value <= kLargestExact) || (value & kDropped) == 0;
  return is_exact ? value : (value & ~kDropped) | (kDropped + 1);
}

double nearest_double(WideInteger value) {
  return value < 0 ? static_cast<double>(static_cast<std::int64_t>(value))
                   : static_cast<double>(static_cast<std::uint64_t>(value));
}

/// From float64 to a type narrower than float32.
std::size_t store_small_floats(DType to, const char* in, char* out, std::size_t count) {
  CastBuffer<float> odd;
  for (std::size_t index = 0; index < count; ++index) {
    odd[index] = rounded_to_odd(number_at<double>(in, index));
  }
  return kernel_from_float32(to)(buffer_bytes(odd), out, count);
}

template <typename Number>
std::size_t store_booleans(const Number* in, char* out, std::size_t count) {
  std::transform(in, in + count, out, [](Number value) { return value != 0 ? 1 : 0; });
  return 0;
}

/// The source is an integer or a boolean.
std::size_t cast_block_of_integers(const DTypeTraits& from, const char* in, const DTypeTraits& to, char* out,
                                   std::size_t count) {
  CastBuffer<WideInteger> exact;
  load_integers(from, in, exact.data(), count);
  if (to.kind == NumberKind::kBool) {
    return store_booleans(exact.data(), out, count);
  }
  if (to.kind != NumberKind::kFloat) {
    return store_integers(IntegerLayout(to), exact.data(), out, count);
  }
  CastBuffer<double> wide;
  for (std::size_t index = 0; index < count; ++index) {
    wide[index] = nearest_double(to.dtype == DType::kFloat64 ? exact[index] : rounded_to_odd(exact[index]));
  }
  return cast_elements(DType::kFloat64, wide.data(), to.dtype, out, count);
}

/// The source is floating, and the target an integer or a boolean.
std::size_t cast_block_to_integers(const DTypeTraits& from, const char* in, const DTypeTraits& to, char* out,
                                   std::size_t count) {
  CastBuffer<double> wide;
  cast_elements(from.dtype, in, DType::kFloat64, wide.data(), count);
  if (to.kind == NumberKind::kBool) {
    return store_booleans(wide.data(), out, count);
  }
  CastBuffer<WideInteger> rounded;
  std::size_t nans = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const double whole = std::rint(wide[index]);
    nans += std::isnan(whole) ? 1 : 0;
    // The first case is one instruction. In the last, 2^64 stands for all that is beyond every dtype.
    rounded[index] = std::abs(whole) < 0x1p63 ? static_cast<std::int64_t>(whole)
                     : std::isnan(whole)      ? 0
                                              : static_cast<WideInteger>(std::clamp(whole, -0x1p64, 0x1p64));
  }
  return nans + store_integers(IntegerLayout(to), rounded.data(), out, count);
}

/// Both sides are floating, and neither is float32.
std::size_t cast_block_through_float32(const DTypeTraits& from, const char* in, const DTypeTraits& to, char* out,
                                       std::size_t count) {
  if (from.dtype == DType::kFloat64) {
    return store_small_floats(to.dtype, in, out, count);
  }
  CastBuffer<float> widened;
  kernel_to_float32(from.dtype)(in, buffer_bytes(widened), count);
  return kernel_from_float32(to.dtype)(buffer_bytes(widened), out, count);
}

std::size_t cast_block_to_complex(const DTypeTraits& from, const char* in, const DTypeTraits& to, char* out,
                                  std::size_t count) {
  CastBuffer<double> real;
  const std::size_t lost = cast_elements(from.dtype, in, real_dtype_of(to.dtype), real.data(), count);
  std::memset(out, 0, count * to.size);
  for (std::size_t index = 0; index < count; ++index) {
    std::memcpy(out + index * to.size, buffer_bytes(real) + index * to.size / 2, to.size / 2);
  }
  return lost;
}

std::size_t cast_block_from_complex(const DTypeTraits& from, const char* in, const DTypeTraits& to, char* out,
                                    std::size_t count) {
  std::array<double, 2 * kCastBlock> halves;
  cast_elements(real_dtype_of(from.dtype), in, DType::kFloat64, halves.data(), 2 * count);
  CastBuffer<double> real;
  std::size_t lost = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const bool has_imaginary = halves[2 * index + 1] != 0;
    const bool to_bool = to.kind == NumberKind::kBool;
    real[index] = has_imaginary && to_bool ? 1 : halves[2 * index];
    lost += has_imaginary && !to_bool ? 1 : 0;
  }
  return lost + cast_elements(DType::kFloat64, real.data(), to.dtype, out, count);
}

std::size_t cast_in_blocks(const DTypeTraits& from, const char* in, const DTypeTraits& to, char* out,
                           std::size_t count) {
  const auto cast_block = from.kind == NumberKind::kComplex ? cast_block_from_complex
                          : to.kind == NumberKind::kComplex ? cast_block_to_complex
                          : from.kind != NumberKind::kFloat ? cast_block_of_integers
                          : to.kind != NumberKind::kFloat   ? cast_block_to_integers
                                                            : cast_block_through_float32;
  std::size_t lost = 0;
  for (std::size_t done = 0; done < count; done += kCastBlock) {
    lost += cast_block(from, in + done * from.size, to, out + done * to.size, std::min(kCastBlock, count - done));
  }
  return lost;
}

}  // namespace

bool is_numeric(DType dtype) { return traits_of(dtype).kind != NumberKind::kNone; }

DType real_dtype_of(DType dtype) {
  return dtype == DType::kComplex64 ? DType::kFloat32 : dtype == DType::kComplex128 ? DType::kFloat64 : dtype;
}

std::size_t cast_elements(DType from, const void* in, DType to, void* out, std::size_t count) {
  const DTypeTraits& source = traits_of(from);
  const DTypeTraits& target = traits_of(to);
  if (source.kind == NumberKind::kNone || target.kind == NumberKind::kNone) {
    throw UnsupportedError(fmt::format("{} cannot be cast to {}", source.name, target.name));
  }
  const auto* in_bytes = static_cast<const char*>(in);
  auto* out_bytes = static_cast<char*>(out);
  if (from == to || count == 0) {
    std::copy_n(in_bytes, count * source.size, out_bytes);
    return 0;
  }
  if (source.kind == NumberKind::kComplex && target.kind == NumberKind::kComplex) {
    return cast_elements(real_dtype_of(from), in, real_dtype_of(to), out, 2 * count);
  }
  if (from == DType::kFloat32 && target.kind == NumberKind::kFloat) {
    return kernel_from_float32(to)(in_bytes, out_bytes, count);
  }
  if (to == DType::kFloat32 && source.kind == NumberKind::kFloat) {
    return kernel_to_float32(from)(in_bytes, out_bytes, count);
  }
  return cast_in_blocks(source, in_bytes, target, out_bytes, count);
}

}  // namespace tensorkeep
