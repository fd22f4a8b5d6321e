#include "core/crc32c.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>

namespace tensorkeep {
namespace {

constexpr std::uint32_t kPolynomial = 0x82F63B78;

/// Polynomials over GF(2), modulo CRC32C's, with the coefficient of x^0 in the top bit.
constexpr std::uint32_t multiply_polynomials(std::uint32_t a, std::uint32_t b) {
  std::uint32_t product = 0;
  for (; a != 0; a <<= 1U) {
    product ^= (a >> 31U) * b;
    b = (b >> 1U) ^ ((b & 1U) * kPolynomial);
  }
  return product;
}

/// Entry i is the factor by which 2^i further bytes shift a CRC: x^(8 × 2^i).
constexpr auto kShiftByBytes = [] {
  std::array<std::uint32_t, 64> factors{std::uint32_t{1} << (31U - 8U)};
  for (std::size_t index = 1; index < factors.size(); ++index) {
    factors[index] = multiply_polynomials(factors[index - 1], factors[index - 1]);
  }
  return factors;
}();

}  // namespace

std::uint32_t crc32c(std::string_view bytes, std::uint32_t so_far) {
  // ISA-L takes an `int` length, and leaves the two inversions to its caller.
  constexpr std::size_t kLongestCall = std::size_t{1} << 30U;
  std::uint32_t state = ~so_far;
  while (!bytes.empty()) {
    const std::size_t size = std::min(bytes.size(), kLongestCall);
    state =
        crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())), static_cast<int>(size), state);
    bytes.remove_prefix(size);
  }
  return ~state;
}

std::uint32_t crc32c_combine(std::uint32_t first, std::uint32_t second, std::uint64_t second_size) {
  for (; second_size != 0; second_size &= second_size - 1) {
    first = multiply_polynomials(first, kShiftByBytes[std::countr_zero(second_size)]);
  }
  return first ^ second;
}

std::uint32_t crc32c_between(std::uint32_t whole, std::uint32_t head, std::uint64_t size, std::string_view tail) {
  // Appending the tail multiplied the CRC before it by x once for each bit, so divide as often.
  std::uint32_t before_tail = whole ^ crc32c(tail);
  for (std::size_t bit = 0; bit < 8 * tail.size(); ++bit) {
    before_tail = (before_tail >> 31U) != 0 ? (before_tail ^ kPolynomial) << 1U | 1U : before_tail << 1U;
  }
  return crc32c_combine(head, before_tail, size);
}

}  // namespace tensorkeep
