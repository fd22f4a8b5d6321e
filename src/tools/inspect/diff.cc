#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>

#include "tensor/cast.h"
#include "tensor/dtypes.h"
#include "tensorkeep/arithmetic.h"
#include "tools/common/lanes.h"
#include "tools/common/tensor_aliases.h"
#include "tools/common/tile_scan.h"
#include "tools/common/tool_input.h"

namespace tensorkeep {
namespace {

constexpr double kInfiniteDifference = std::numeric_limits<double>::infinity();

/// Adds what was found in later elements.
void merge_difference(ValueDifference& so_far, const ValueDifference& later) {
  if (later.largest > so_far.largest || (so_far.largest == 0 && so_far.differing == 0 && later.differing != 0)) {
    so_far.largest = later.largest;
    so_far.position = later.position;
  }
  so_far.largest_relative = std::max(so_far.largest_relative, later.largest_relative);
  so_far.differing += later.differing;
}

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

  /// A float64 cannot tell neighbours above 2^53 apart; a long double holds every 64-bit integer.
  void compare_wide_integers(const char* a_elements, const char* b_elements) {
    static_assert(std::numeric_limits<long double>::digits >= 64);
    const auto exactly = [&](const DTypeTraits& type, const char* elements) {
      Block<long double> exact;
      const auto through = [&]<typename Number>(Block<Number> buffer) {
        std::copy_n(widened(type, elements, buffer), count_, exact.begin());
      };
      if (type.dtype == DType::kUInt64) {
        through(Block<std::uint64_t>());
      } else if (type.dtype == DType::kInt64) {
        through(Block<std::int64_t>());
      } else {
        through(Block<double>());
      }
      return exact;
    };
    const Block<long double> a = exactly(a_, a_elements);
    const Block<long double> b = exactly(b_, b_elements);
    for (std::size_t index = 0; index < count_; ++index) {
      record(index, distance(a[index], b[index]), static_cast<double>(std::abs(b[index])));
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
      record(index, distance<double>(a[index], b[index]), std::abs(b[index]));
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

  template <typename Number>
  static double distance(Number a, Number b) {
    if (a == b || (std::isnan(a) && std::isnan(b))) {
      return 0;
    }
    return std::isnan(a - b) ? kInfiniteDifference : static_cast<double>(std::abs(a - b));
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

/// Every chosen tensor of either checkpoint, with its counterpart: the one of the same name or, between an object
/// checkpoint and one that is not, the one that an export would call so. Pairs that can be compared have `values`.
std::vector<TensorDifference> pair_tensors(const Reader& a, const Reader& b, const NameFilter& filter) {
  const TensorAliases a_aliases(a);
  const TensorAliases b_aliases(b);
  const bool a_leads = !a_aliases.empty() || b_aliases.empty();
  const Reader& other = a_leads ? b : a;
  const TensorAliases& aliases = a_leads ? a_aliases : b_aliases;
  const bool other_is_export = !aliases.empty() && other.find(train::kObjectGraphKey) == nullptr;
  std::vector<TensorDifference> pairs;
  const auto add = [&](const TensorInfo* leading, const TensorInfo* following) {
    TensorDifference& pair =
        pairs.emplace_back(TensorDifference{a_leads ? leading : following, a_leads ? following : leading});
    if (pair.a != nullptr && pair.b != nullptr && pair.a->shape == pair.b->shape &&
        holds_strings(pair.a->dtype) == holds_strings(pair.b->dtype)) {
      pair.values.emplace();
    }
  };
  std::vector<bool> is_paired(other.tensors().size());
  for (const TensorInfo& tensor : (a_leads ? a : b).tensors()) {
    const TensorInfo* match = other.find(tensor.name);
    if (match == nullptr && other_is_export) {
      const std::optional<std::string> exported = aliases.exported_name(tensor);
      if (!exported) {
        continue;
      }
      match = other.find(*exported);
    }
    if (match != nullptr) {
      is_paired[match - other.tensors().data()] = true;
    }
    if (aliases.is_kept(filter, tensor)) {
      add(&tensor, match);
    }
  }
  for (const TensorInfo& tensor : other.tensors()) {
    if (!is_paired[&tensor - other.tensors().data()] && (a_leads ? b_aliases : a_aliases).is_kept(filter, tensor)) {
      add(nullptr, &tensor);
    }
  }
  std::ranges::sort(pairs, {}, &TensorDifference::name);
  return pairs;
}

void compare_values(Diff& result, const DiffOptions& options) {
  std::vector<const TensorInfo*> tensors;
  std::vector<ValueDifference*> outcomes;
  for (TensorDifference& pair : result.differences) {
    if (pair.values) {
      tensors.insert(tensors.end(), {pair.a, pair.b});
      outcomes.push_back(&*pair.values);
    }
  }
  const std::array<Reader, 2> readers = {result.a, result.b};
  TileScan(readers, tensors, options.io)
      .reduce([&](const Tile& tile) { return TileComparison(tile, options).result(); },
              [&](std::size_t tensor, const ValueDifference& found) {
                merge_difference(*outcomes[tensor], found);
                result.largest = std::max(result.largest, found.largest);
              });
}

}  // namespace

Diff diff(std::string_view a, std::string_view b, const DiffOptions& options) {
  for (const double tolerance : {options.atol, options.rtol}) {
    if (!std::isfinite(tolerance) || tolerance < 0) {
      throw InvalidArgumentError(fmt::format("a tolerance must be a finite number from 0 up, not {}", tolerance));
    }
  }
  const NameFilter filter(options.include, options.exclude);
  Diff result{open_for_tool(a, options.io), open_for_tool(b, options.io)};
  result.differences = pair_tensors(result.a, result.b, filter);
  if (result.differences.empty() && !(result.a.tensors().empty() && result.b.tensors().empty())) {
    throw InvalidArgumentError("the filters leave no tensor to compare; an expression must match a whole name");
  }
  compare_values(result, options);
  result.agreeing = std::erase_if(result.differences, [&](const TensorDifference& pair) {
    return pair.values && pair.values->differing == 0 && (options.ignore_dtypes || pair.a->dtype == pair.b->dtype);
  });
  return result;
}

}  // namespace tensorkeep
