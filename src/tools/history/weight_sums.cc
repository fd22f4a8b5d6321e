#include "tools/history/weight_sums.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "tensor/cast.h"
#include "tools/common/lanes.h"

namespace tensorkeep {
namespace {

using Floats = float __attribute__((vector_size(32)));
constexpr std::size_t kFloatsAtOnce = sizeof(Floats) / sizeof(float);
/// So many sums run side by side, so that no addition waits for the one before it.
constexpr std::size_t kRunningSums = 4;

template <typename Number>
using WeightBlock = std::array<Number, lanes::kBlock>;

/// `count` of the values from `first` on as `Number`, in `buffer` unless they are that already.
template <typename Number>
const Number* weights_as(const TensorView& values, std::size_t first, std::size_t count, WeightBlock<Number>& buffer) {
  const char* start = static_cast<const char*>(values.data) + first * element_size(values.dtype);
  if (values.dtype == dtype_of<Number>()) {
    return reinterpret_cast<const Number*>(start);
  }
  cast_elements(values.dtype, start, dtype_of<Number>(), buffer.data(), count);
  return buffer.data();
}

/// One whole block is short enough to be summed in float32. The sums are not finite if a value is not, or is huge.
WeightSums sum_block_quickly(const float* before, const float* now) {
  return lanes::run([before, now] {
    std::array<Floats, kRunningSums> squares{};
    std::array<Floats, kRunningSums> changes{};
    for (std::size_t index = 0; index < lanes::kBlock; index += kRunningSums * kFloatsAtOnce) {
#pragma GCC unroll kRunningSums
      for (std::size_t sum = 0; sum < kRunningSums; ++sum) {
        Floats value;
        Floats old;
        std::memcpy(&value, now + index + sum * kFloatsAtOnce, sizeof value);
        std::memcpy(&old, before + index + sum * kFloatsAtOnce, sizeof old);
        squares[sum] += value * value;
        changes[sum] += (value - old) * (value - old);
      }
    }
    const Floats all_squares = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    const Floats all_changes = (changes[0] + changes[1]) + (changes[2] + changes[3]);
    WeightSums sums;
    for (std::size_t lane = 0; lane < kFloatsAtOnce; ++lane) {
      sums.add({all_squares[lane], all_changes[lane]});
    }
    return sums;
  });
}

WeightSums sum_block_carefully(const double* before, const double* now, std::size_t count) {
  WeightSums sums;
  for (std::size_t index = 0; index < count; ++index) {
    const double change = now[index] - before[index];
    sums.add({now[index] * now[index], change * change, std::isfinite(now[index]) ? 0U : 1U});
  }
  return sums;
}

}  // namespace

WeightSums sum_weights(const Tile& tile) {
  const TensorView& before = tile.values[0];
  const TensorView& now = tile.values[1];
  const bool fits_float32 = before.dtype != DType::kFloat64 && now.dtype != DType::kFloat64;
  WeightSums total;
  for (std::size_t done = 0; done < tile.count; done += lanes::kBlock) {
    const std::size_t count = std::min(lanes::kBlock, tile.count - done);
    if (fits_float32 && count == lanes::kBlock) {
      std::array<WeightBlock<float>, 2> buffers;
      const WeightSums sums =
          sum_block_quickly(weights_as(before, done, count, buffers[0]), weights_as(now, done, count, buffers[1]));
      if (std::isfinite(sums.squares) && std::isfinite(sums.squared_changes)) {
        total.add(sums);
        continue;
      }
    }
    std::array<WeightBlock<double>, 2> buffers;
    total.add(sum_block_carefully(weights_as(before, done, count, buffers[0]), weights_as(now, done, count, buffers[1]),
                                  count));
  }
  return total;
}

}  // namespace tensorkeep
