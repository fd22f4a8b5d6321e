#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

/// Arithmetic on several float64 values at a time, in the compiler's portable vector types.
namespace tensorkeep::lanes {

/// What one register holds, of AVX2 or of NEON. GCC would compare a wider vector one element at a time.
#if defined(__x86_64__)
constexpr std::size_t kWidth = 4;
#else
constexpr std::size_t kWidth = 2;
#endif
/// How many elements to widen and work on at once: few enough to stay in the first cache.
constexpr std::size_t kBlock = 1024;

using Doubles = double __attribute__((vector_size(kWidth * sizeof(double))));
/// What comparing Doubles gives: −1 where true, 0 where false.
using Flags = decltype(Doubles() < Doubles());

// Vectors are passed by reference, since by value their calling convention depends on the instruction set.
inline void load(Doubles& out, const double* values) { std::memcpy(&out, values, sizeof out); }
inline void store(double* out, const Doubles& values) { std::memcpy(out, &values, sizeof values); }

inline void drop_signs(Doubles& values) {
  values = reinterpret_cast<Doubles>(reinterpret_cast<Flags>(values) & INT64_MAX);
}

#if defined(__x86_64__)
inline void load(Doubles& out, const float* values) { out = Doubles{values[0], values[1], values[2], values[3]}; }

template <typename Vector>
auto sum(const Vector& values) {
  return (values[0] + values[1]) + (values[2] + values[3]);
}

template <typename Kernel>
[[gnu::target("avx2"), gnu::flatten]] auto run_with_avx2(const Kernel& kernel) {
  return kernel();
}
#else
inline void load(Doubles& out, const float* values) {
  float __attribute__((vector_size(kWidth * sizeof(float)))) narrow;
  std::memcpy(&narrow, values, sizeof narrow);
  out = __builtin_convertvector(narrow, Doubles);
}

template <typename Vector>
auto sum(const Vector& values) {
  return values[0] + values[1];
}
#endif

/// Calls `kernel`, compiled for the widest vectors that this processor has. The choice never changes a result.
template <typename Kernel>
auto run(const Kernel& kernel) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) {
    return run_with_avx2(kernel);
  }
#endif
  return kernel();
}

}  // namespace tensorkeep::lanes
