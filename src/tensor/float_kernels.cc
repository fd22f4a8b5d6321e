#include "tensor/float_kernels.h"

#include <bit>
#include <cstdint>
#include <cstring>

namespace tensorkeep {
namespace {

constexpr std::uint32_t kFloat32Sign = 0x80000000;
constexpr std::uint32_t kFloat32Infinity = 0x7f800000;
constexpr std::uint32_t kFloat32NaN = 0x7fc00000;

/// `condition ? a : b` without a branch, which would keep the compiler from vectorising floating-point arithmetic.
constexpr std::uint32_t blend(bool condition, std::uint32_t a, std::uint32_t b) {
  const std::uint32_t mask = 0U - static_cast<std::uint32_t>(condition);
  return (a & mask) | (b & ~mask);
}

/// Compares numbers below 2^31 as signed, for which every vector unit has an instruction.
constexpr bool exceeds(std::uint32_t a, std::uint32_t b) {
  return static_cast<std::int32_t>(a) > static_cast<std::int32_t>(b);
}

/// Which bit patterns of a floating type are not numbers.
enum class NonNumbers { kTopExponent, kAllOnes, kNegativeZero, kNone };

/// A floating type narrower than float32.
template <typename Storage, int kExponentBits, int kFractionBits, std::uint32_t kBias, NonNumbers kNonNumbers>
struct SmallFloat {
  using Bits = Storage;
  static constexpr int kDropped = 23 - kFractionBits;
  static constexpr int kSignShift = 31 - kExponentBits - kFractionBits;
  static constexpr std::uint32_t kSign = kFloat32Sign >> kSignShift;
  static constexpr std::uint32_t kTopExponent = kSign - (1U << kFractionBits);
  static constexpr std::uint32_t kLargest = kNonNumbers == NonNumbers::kTopExponent ? kTopExponent - 1
                                            : kNonNumbers == NonNumbers::kAllOnes   ? kSign - 2
                                                                                    : kSign - 1;
  static constexpr std::uint32_t kRebias = (127 - kBias) << 23;
  static constexpr std::uint32_t kSmallestNormal = kRebias + (1U << 23);
  /// The float32 whose last bit is worth this type's smallest subnormal: adding to it rounds as a subnormal does.
  static constexpr std::uint32_t kSubnormalAnchor = kSmallestNormal + (std::uint32_t{kDropped} << 23);

  /// The nearest magnitude, as if the exponent had no upper end.
  [[gnu::always_inline]] static std::uint32_t round(std::uint32_t magnitude) {
    const std::uint32_t half = (1U << (kDropped - 1)) - 1 + ((magnitude >> kDropped) & 1);
    const std::uint32_t normal = (magnitude - kRebias + half) >> kDropped;
    if constexpr (kRebias == 0) {
      return normal;
    } else {
      const float anchored = std::bit_cast<float>(magnitude) + std::bit_cast<float>(kSubnormalAnchor);
      const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(anchored) - kSubnormalAnchor;
      return blend(exceeds(kSmallestNormal, magnitude), subnormal, normal);
    }
  }

  [[gnu::always_inline]] static std::uint32_t narrow(std::uint32_t value, std::uint32_t& lost) {
    const std::uint32_t magnitude = value & ~kFloat32Sign;
    const std::uint32_t sign = (value & kFloat32Sign) >> kSignShift;
    const std::uint32_t rounded = round(magnitude);
    const bool beyond = exceeds(rounded, kLargest);
    const bool is_nan = exceeds(magnitude, kFloat32Infinity);
    if constexpr (kNonNumbers == NonNumbers::kTopExponent) {
      lost += blend(beyond, blend(exceeds(kFloat32Infinity, magnitude), 1, 0), 0);
      return sign | blend(beyond, kTopExponent | blend(is_nan, 1U << (kFractionBits - 1), 0), rounded);
    } else if constexpr (kNonNumbers == NonNumbers::kNone) {
      lost += blend(beyond, 1, 0);
      return blend(is_nan, 0, sign | blend(beyond, kLargest, rounded));
    } else {
      lost += blend(beyond, blend(is_nan, 0, 1), 0);
      return kNonNumbers == NonNumbers::kAllOnes ? sign | blend(beyond, kSign - 1, rounded)
                                                 : blend(beyond, kSign, blend(rounded == 0, 0, sign | rounded));
    }
  }

  [[gnu::always_inline]] static std::uint32_t widen(std::uint32_t value) {
    if constexpr (kRebias == 0) {
      return value << kDropped;
    } else {
      const std::uint32_t magnitude = value & (kSign - 1);
      const std::uint32_t sign = (value & kSign) << kSignShift;
      const float subnormal =
          std::bit_cast<float>(kSubnormalAnchor + magnitude) - std::bit_cast<float>(kSubnormalAnchor);
      const std::uint32_t number = blend(exceeds(1U << kFractionBits, magnitude),
                                         std::bit_cast<std::uint32_t>(subnormal), (magnitude << kDropped) + kRebias);
      if constexpr (kNonNumbers == NonNumbers::kTopExponent) {
        return sign | blend(exceeds(magnitude, kLargest), kFloat32Infinity | (magnitude << kDropped), number);
      } else {
        const bool is_nan = kNonNumbers == NonNumbers::kNegativeZero ? value == kSign : exceeds(magnitude, kLargest);
        return sign | blend(is_nan, kFloat32NaN, number);
      }
    }
  }
};

/// A power of two from 2^-127 to 2^127, or NaN. It has neither a sign nor a zero, so those become NaN too.
struct PowerOfTwo {
  using Bits = std::uint8_t;
  static constexpr std::uint32_t kNaN = 0xff;
  /// 2^-127, which is a subnormal float32.
  static constexpr std::uint32_t kSmallest = 1U << 22;

  [[gnu::always_inline]] static std::uint32_t narrow(std::uint32_t value, std::uint32_t& lost) {
    const std::uint32_t nearest = blend(value < kSmallest + kSmallest / 2, 0, (value + kSmallest) >> 23);
    const bool fits = value != 0 && value < kFloat32Infinity && nearest < kNaN;
    lost += blend(fits || (value & ~kFloat32Sign) > kFloat32Infinity, 0, 1);
    return blend(fits, nearest, kNaN);
  }

  [[gnu::always_inline]] static std::uint32_t widen(std::uint32_t value) {
    return blend(value == kNaN, kFloat32NaN, blend(value == 0, kSmallest, value << 23));
  }
};

template <typename Small>
struct NarrowingStep {
  using In = std::uint32_t;
  using Out = typename Small::Bits;
  [[gnu::always_inline]] static Out apply(In value, std::uint32_t& lost) {
    return static_cast<Out>(Small::narrow(value, lost));
  }
};

template <typename Small>
struct WideningStep {
  using In = typename Small::Bits;
  using Out = std::uint32_t;
  [[gnu::always_inline]] static Out apply(In value, std::uint32_t& /*lost*/) { return Small::widen(value); }
};

template <typename From, typename To>
struct NativeStep {
  using In = From;
  using Out = To;
  [[gnu::always_inline]] static Out apply(In value, std::uint32_t& lost) {
    const auto result = static_cast<Out>(value);
    if constexpr (sizeof(Out) < sizeof(In)) {
      const auto high = static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(value) >> 32);
      const bool was_finite = exceeds(0x7ff00000, high & ~kFloat32Sign);
      lost += blend((std::bit_cast<std::uint32_t>(result) & ~kFloat32Sign) == kFloat32Infinity, was_finite, 0);
    }
    return result;
  }
};

template <typename Step>
[[gnu::always_inline]] inline std::uint32_t convert_run(const char* __restrict in, char* __restrict out,
                                                        std::size_t count) {
  std::uint32_t lost = 0;
  for (std::size_t index = 0; index < count; ++index) {
    typename Step::In value;
    std::memcpy(&value, in + index * sizeof value, sizeof value);
    const typename Step::Out result = Step::apply(value, lost);
    std::memcpy(out + index * sizeof result, &result, sizeof result);
  }
  return lost;
}

/// At -O2, GCC vectorises only a loop whose length is known to be a multiple of the vector's.
template <typename Step>
[[gnu::always_inline]] inline std::size_t convert_in_blocks(const char* __restrict in, char* __restrict out,
                                                            std::size_t count) {
  constexpr std::size_t kBlock = 256;
  std::size_t lost = 0;
  for (; count >= kBlock; count -= kBlock) {
    lost += convert_run<Step>(in, out, kBlock);
    in += kBlock * sizeof(typename Step::In);
    out += kBlock * sizeof(typename Step::Out);
  }
  return lost + convert_run<Step>(in, out, count);
}

template <typename Step>
std::size_t baseline_kernel(const char* __restrict in, char* __restrict out, std::size_t count) {
  return convert_in_blocks<Step>(in, out, count);
}

#if defined(__x86_64__)
template <typename Step>
[[gnu::target("avx2")]] std::size_t avx2_kernel(const char* __restrict in, char* __restrict out, std::size_t count) {
  return convert_in_blocks<Step>(in, out, count);
}
#endif

/// Chosen by hand, since the resolvers behind `target_clones` run before a sanitizer is ready for them.
template <typename Step>
FloatKernel best_kernel() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) {
    return avx2_kernel<Step>;
  }
#endif
  return baseline_kernel<Step>;
}

/// Null unless `dtype` is a floating type narrower than float32.
template <template <typename> typename Step>
FloatKernel small_float_kernel(DType dtype) {
  switch (dtype) {
    case DType::kBFloat16:
      return best_kernel<Step<SmallFloat<std::uint16_t, 8, 7, 127, NonNumbers::kTopExponent>>>();
    case DType::kFloat16:
      return best_kernel<Step<SmallFloat<std::uint16_t, 5, 10, 15, NonNumbers::kTopExponent>>>();
    case DType::kFloat8E5M2:
      return best_kernel<Step<SmallFloat<std::uint8_t, 5, 2, 15, NonNumbers::kTopExponent>>>();
    case DType::kFloat8E4M3Fn:
      return best_kernel<Step<SmallFloat<std::uint8_t, 4, 3, 7, NonNumbers::kAllOnes>>>();
    case DType::kFloat8E4M3Fnuz:
      return best_kernel<Step<SmallFloat<std::uint8_t, 4, 3, 8, NonNumbers::kNegativeZero>>>();
    case DType::kFloat8E4M3B11Fnuz:
      return best_kernel<Step<SmallFloat<std::uint8_t, 4, 3, 11, NonNumbers::kNegativeZero>>>();
    case DType::kFloat8E5M2Fnuz:
      return best_kernel<Step<SmallFloat<std::uint8_t, 5, 2, 16, NonNumbers::kNegativeZero>>>();
    case DType::kFloat4E2M1Fn:
      return best_kernel<Step<SmallFloat<std::uint8_t, 2, 1, 1, NonNumbers::kNone>>>();
    case DType::kFloat6E2M3Fn:
      return best_kernel<Step<SmallFloat<std::uint8_t, 2, 3, 1, NonNumbers::kNone>>>();
    case DType::kFloat6E3M2Fn:
      return best_kernel<Step<SmallFloat<std::uint8_t, 3, 2, 3, NonNumbers::kNone>>>();
    case DType::kFloat8E8M0Fnu:
      return best_kernel<Step<PowerOfTwo>>();
    default:
      return nullptr;
  }
}

std::size_t copy_float32(const char* in, char* out, std::size_t count) {
  std::memcpy(out, in, count * sizeof(float));
  return 0;
}

}  // namespace

FloatKernel kernel_from_float32(DType to) {
  if (to == DType::kFloat32) {
    return copy_float32;
  }
  return to == DType::kFloat64 ? best_kernel<NativeStep<float, double>>() : small_float_kernel<NarrowingStep>(to);
}

FloatKernel kernel_to_float32(DType from) {
  if (from == DType::kFloat32) {
    return copy_float32;
  }
  return from == DType::kFloat64 ? best_kernel<NativeStep<double, float>>() : small_float_kernel<WideningStep>(from);
}

}  // namespace tensorkeep
