#include "tools/inspect/tile_comparison.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>

#include "tensor/cast.h"
#include "tensor/dtypes.h"
#include "tools/common/lanes.h"

namespace tensorkeep {
namespace {

constexpr double kInfiniteDifference = std::numeric_limits<double>::infinity();

/// Compares one tile of two tensors, a block at a time.
class TileComparison {
 public:
  TileComparison(const Tile& tile, const DiffOptions& options)
      : a_(traits_of(tile.values[0].dtype)),
        b_(traits_of(tile.values[1].dtype)),
        atol_(options.atol),
        rtol_(options.rtol) {
    for (std::size_t done = 0; done < tile.count; done += lanes::kBlock) {
      position_ = tile.first + static_cast<std::int64_t>(done);
      count_ = std::min(lanes::kBlock, tile.count - done);
      compare_block(static_cast<const char*>(tile.values[0].data) + done * a_.size,
                    static_cast<const char*>(tile.values[1].data) + done * b_.size);
    }
  }

  const ValueDifference& result() const { return result_; }

 private:
  template <typename Number>
  using Block = std::array<Number, lanes::kBlock>;

  /// The elements as `Number`, in `buffer` unless they are that already.
  template <typename Number>
  const Number* widened(const DTypeTraits& from, const char* elements, Block<Number>& buffer) const {
    if (from.dtype == dtype_of<Number>()) {
      return reinterpret_cast<const Number*>(elements);
    }
    cast_elements(from.dtype, elements, dtype_of<Number>(), buffer.data(), count_);
    return buffer.data();
  }

  void compare_block(const char* a, const char* b) {
    const auto either = [&](const auto& test) { return test(a_) || test(b_); };
    if (holds_strings(a_.dtype)) {
      compare_strings(reinterpret_cast<const std::string*>(a), reinterpret_cast<const std::string*>(b));
    } else if (a_.dtype == b_.dtype && std::memcmp(a, b, count_ * a_.size) == 0) {
      return;
    } else if (either([](const DTypeTraits& type) { return type.kind == NumberKind::kComplex; })) {
      compare_complex(a, b);
    } else if (either([](const DTypeTraits& type) { return type.kind != NumberKind::kFloat && type.size == 8; })) {
      compare_wide_integers(a, b);
    } else if (either([](const DTypeTraits& type) { return type.size >= 4 && type.dtype != DType::kFloat32; })) {
      compare_real<double>(a, b);
    } else {
      compare_real<float>(a, b);
    }
  }

  void compare_strings(const std::string* a, const std::string* b) {
    for (std::size_t index = 0; index < count_; ++index) {
      if (a[index] != b[index]) {
        merge_difference(result_, {.differing = 1, .position = position_ + static_cast<std::int64_t>(index)});
      }
    }
  }

  void compare_complex(const char* a_elements, const char* b_elements) {
    Block<std::complex<double>> a_buffer;
    Block<std::complex<double>> b_buffer;
    const std::complex<double>* a = widened(a_, a_elements, a_buffer);
    const std::complex<double>* b = widened(b_, b_elements, b_buffer);
    for (std::size_t index = 0; index < count_; ++index) {
      record(index, std::hypot(distance(a[index].real(), b[index].real()), distance(a[index].imag(), b[index].imag())),
             std::abs(b[index]));
    }
  }

  /// A float64 cannot tell neighbours above 2^53 apart, so a 64-bit integer is held as the sum of two.
  struct TwoParts {
    double high;
    double low;
  };

  template <typename Integer>
  void split_integers(const DTypeTraits& type, const char* elements, Block<TwoParts>& parts) const {
    Block<Integer> buffer;
    const Integer* values = widened(type, elements, buffer);
    std::transform(values, values + count_, parts.begin(), [](Integer value) {
      const Integer low = value % (Integer{1} << 32);
      return TwoParts{static_cast<double>(value - low), static_cast<double>(low)};
    });
  }

  Block<TwoParts> in_two_parts(const DTypeTraits& type, const char* elements) const {
    Block<TwoParts> parts;
    if (type.dtype == DType::kUInt64) {
      split_integers<std::uint64_t>(type, elements, parts);
    } else if (type.dtype == DType::kInt64) {
      split_integers<std::int64_t>(type, elements, parts);
    } else {
      Block<double> buffer;
      const double* values = widened(type, elements, buffer);
      std::transform(values, values + count_, parts.begin(), [](double value) { return TwoParts{value, 0}; });
    }
    return parts;
  }

  void compare_wide_integers(const char* a_elements, const char* b_elements) {
    const Block<TwoParts> a = in_two_parts(a_, a_elements);
    const Block<TwoParts> b = in_two_parts(b_, b_elements);
    for (std::size_t index = 0; index < count_; ++index) {
      record(index, distance(a[index].high - b[index].high, b[index].low - a[index].low),
             std::abs(b[index].high + b[index].low));
    }
  }

  template <typename Number>
  void compare_real(const char* a_elements, const char* b_elements) {
    Block<Number> a_buffer;
    Block<Number> b_buffer;
    const Number* a = widened(a_, a_elements, a_buffer);
    const Number* b = widened(b_, b_elements, b_buffer);
    if (count_ % lanes::kWidth == 0 && count_if_unremarkable(a, b)) {
      return;
    }
    for (std::size_t index = 0; index < count_; ++index) {
      record(index, distance(a[index], b[index]), std::abs(b[index]));
    }
  }

  /// Nearly every block is finite and sets no new record, and then only its differing elements need counting. Returns
  /// false, with nothing counted, for any other block.
  template <typename Number>
  bool count_if_unremarkable(const Number* a, const Number* b) {
    const double largest = std::min(result_.largest, std::numeric_limits<double>::max());
    // The slack keeps a ratio that was rounded down from passing for a record each time that it comes again.
    const double relative = result_.largest_relative * (1 + 4 * std::numeric_limits<double>::epsilon());
    const std::int64_t differing = lanes::run([a, b, largest, relative, count = count_, atol = atol_, rtol = rtol_] {
      lanes::Flags apart{};
      lanes::Flags remarkable{};
      for (std::size_t index = 0; index < count; index += lanes::kWidth) {
        lanes::Doubles gap;
        lanes::Doubles scale;
        lanes::load(gap, a + index);
        lanes::load(scale, b + index);
        gap -= scale;
        lanes::drop_signs(gap);
        lanes::drop_signs(scale);
        apart -= gap > atol + rtol * scale;
        remarkable |= ~(gap <= largest) | (gap > relative * scale);
      }
      return lanes::sum(remarkable) == 0 ? static_cast<std::int64_t>(lanes::sum(apart)) : -1;
    });
    result_.differing += std::max<std::int64_t>(differing, 0);
    return differing >= 0;
  }

  static double distance(double a, double b) {
    if (a == b || (std::isnan(a) && std::isnan(b))) {
      return 0;
    }
    return std::isnan(a - b) ? kInfiniteDifference : std::abs(a - b);
  }

  void record(std::size_t index, double gap, double scale) {
    if (gap == 0) {
      return;
    }
    const bool is_infinite = gap == kInfiniteDifference;
    merge_difference(result_, {.differing = is_infinite || !(gap <= atol_ + rtol_ * scale) ? 1U : 0U,
                               .largest = gap,
                               .largest_relative = is_infinite || scale == 0 ? kInfiniteDifference : gap / scale,
                               .position = position_ + static_cast<std::int64_t>(index)});
  }

  const DTypeTraits& a_;
  const DTypeTraits& b_;
  double atol_;
  double rtol_;
  /// Of the block in hand.
  std::int64_t position_ = 0;
  std::size_t count_ = 0;
  ValueDifference result_;
};

}  // namespace

ValueDifference compare_tile(const Tile& tile, const DiffOptions& options) {
  return TileComparison(tile, options).result();
}

void merge_difference(ValueDifference& so_far, const ValueDifference& later) {
  if (later.largest > so_far.largest || (so_far.largest == 0 && so_far.differing == 0 && later.differing != 0)) {
    so_far.largest = later.largest;
    so_far.position = later.position;
  }
  so_far.largest_relative = std::max(so_far.largest_relative, later.largest_relative);
  so_far.differing += later.differing;
}

}  // namespace tensorkeep
