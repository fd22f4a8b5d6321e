#include "tensor/cast.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "tensorkeep/tensor.h"

namespace tensorkeep {
namespace {

/// The judge. The library does without it, but on Linux it holds every value of every dtype.
using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64);

/// Every sum of two powers of two with its neighbours, in both signs: among them are the ties and limits of each dtype.
template <typename Number>
std::vector<Number> values_around_powers() {
  std::vector<Number> values;
  for (int high = -1; high <= 65; ++high) {
    for (int low = -2; low <= high; ++low) {
      for (const int step : {-1, 0, 1}) {
        const Exact magnitude = std::ldexp(Exact{1}, high) + std::ldexp(Exact{1}, low) + step;
        for (const Exact value : {magnitude, -magnitude}) {
          if (value >= std::numeric_limits<Number>::lowest() && value <= std::numeric_limits<Number>::max()) {
            values.push_back(static_cast<Number>(value));
          }
        }
      }
    }
  }
  return values;
}

template <typename From, typename To>
void expect_nearest_values() {
  const std::vector<From> values = values_around_powers<From>();
  std::vector<To> found(values.size());
  std::size_t lost = cast_elements(dtype_of<From>(), values.data(), dtype_of<To>(), found.data(), values.size());
  for (std::size_t index = 0; index < values.size(); ++index) {
    const Exact wanted = std::is_integral_v<To> ? std::rint(Exact(values[index])) : Exact(values[index]);
    const auto held = std::clamp<Exact>(wanted, std::numeric_limits<To>::lowest(), std::numeric_limits<To>::max());
    lost -= held != wanted ? 1 : 0;
    ASSERT_EQ(found[index], static_cast<To>(held)) << "from " << values[index];
  }
  EXPECT_EQ(lost, 0U);
}

template <typename... Numbers>
void expect_nearest_values_between() {
  const auto from = []<typename From>(From) { (expect_nearest_values<From, Numbers>(), ...); };
  (from(Numbers()), ...);
}

TEST(Cast, EveryValueBecomesTheNearestThatTheTargetHas) {
  expect_nearest_values_between<std::int8_t, std::uint16_t, std::int32_t, std::int64_t, std::uint64_t, float, double>();
}

}  // namespace
}  // namespace tensorkeep
