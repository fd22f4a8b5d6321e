#pragma once

#include <fmt/core.h>

#include <functional>
#include <string>

namespace tensorkeep::test {

struct DamageCounts {
  std::size_t flips = 0;
  std::size_t cuts = 0;

  void operator+=(const DamageCounts& more) {
    flips += more.flips;
    cuts += more.cuts;
  }
};

/// Flips each bit of `bytes` in turn, then cuts them to each length, and calls `check` with a description each time.
/// It leaves them as they were.
inline DamageCounts for_each_damage(std::string& bytes, const std::function<void(const std::string& damage)>& check) {
  const std::string whole = bytes;
  for (std::size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    bytes[bit / 8] ^= static_cast<char>(1U << (bit % 8));
    check(fmt::format("with bit {} of byte {} flipped", bit % 8, bit / 8));
    bytes = whole;
  }
  for (std::size_t size = 0; size < whole.size(); ++size) {
    bytes.resize(size);
    check(fmt::format("cut to {} bytes", size));
    bytes = whole;
  }
  return {8 * whole.size(), whole.size()};
}

}  // namespace tensorkeep::test
