#include "tools/port/layout_steps.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "tensorkeep/error.h"
#include "tools/common/tensor_expression.h"

namespace tensorkeep::port {
namespace {

struct StridedFactor {
  std::int64_t size;
  std::int64_t stride;
};

/// Outermost first, if `features` reads the row-major array of these sizes with these strides.
std::optional<std::vector<StridedFactor>> strided_factors(const Permutation& features) {
  const std::int64_t count = std::ssize(features);
  std::vector<StridedFactor> factors;
  for (std::int64_t step = 1; step < count;) {
    std::int64_t size = 1;
    while ((size + 1) * step <= count &&
           std::equal(features.begin(), features.begin() + step, features.begin() + size * step,
                      [&](std::int64_t first, std::int64_t later) { return later == first + size * features[step]; })) {
      ++size;
    }
    if (size == 1 || count % (size * step) != 0) {
      return std::nullopt;
    }
    factors.insert(factors.begin(), {size, features[step]});
    step *= size;
  }
  return factors;
}

}  // namespace

void LayoutSteps::add(const std::string& forward, const std::string& backward) {
  forward_ += " | " + forward;
  backward_.insert(0, " | " + backward);
}

LayoutSteps& LayoutSteps::reshape(const Shape& shape) {
  if (shape != shape_) {
    // A reshape takes at least one size, so a scalar is reached by way of a vector.
    const auto sizes = [](const Shape& of) { return of.empty() ? "1" : fmt::format("{}", fmt::join(of, " ")); };
    const Shape before = std::exchange(shape_, shape);
    if (before.empty()) {
      add("unsqueeze 0", "squeeze 0");
    }
    add(fmt::format("reshape {} from {}", sizes(shape), sizes(before)), "reshape " + sizes(before));
    if (shape.empty()) {
      add("squeeze 0", "unsqueeze 0");
    }
  }
  return *this;
}

LayoutSteps& LayoutSteps::permute(const std::vector<std::size_t>& axes) {
  const auto text = [](const std::vector<std::size_t>& order) {
    return order.size() == 2 ? "transpose" : fmt::format("permute {}", fmt::join(order, " "));
  };
  add(text(axes), text(inverse_permutation(axes)));
  shape_ = in_order_of(axes, shape_);
  return *this;
}

LayoutSteps& LayoutSteps::reorder(std::size_t axis, const Permutation& blocks) {
  if (!blocks.empty()) {
    add(fmt::format("reorder {} {}", axis, fmt::join(blocks, " ")),
        fmt::format("reorder {} {}", axis, fmt::join(inverse_permutation({blocks.begin(), blocks.end()}), " ")));
  }
  return *this;
}

LayoutSteps& LayoutSteps::renumber(std::size_t axis, const Permutation& features) {
  if (features.empty()) {
    return *this;
  }
  if (std::ssize(features) != shape_[axis]) {
    throw MismatchError(fmt::format("its {} features are a part of {} that the module has in another order",
                                    shape_[axis], features.size()));
  }
  const std::optional<std::vector<StridedFactor>> factors = strided_factors(features);
  if (!factors) {
    return reorder(axis, features);
  }
  std::vector<std::size_t> as_stored(factors->size());
  std::iota(as_stored.begin(), as_stored.end(), 0);
  std::ranges::sort(as_stored, std::ranges::greater(), [&](std::size_t factor) { return (*factors)[factor].stride; });
  const Shape whole = shape_;
  Shape cut(whole.begin(), whole.begin() + axis);
  std::vector<std::size_t> axes(whole.size() + factors->size() - 1);
  std::iota(axes.begin(), axes.end(), 0);
  for (const std::size_t factor : as_stored) {
    axes[axis + factor] = cut.size();
    cut.push_back((*factors)[factor].size);
  }
  cut.insert(cut.end(), whole.begin() + axis + 1, whole.end());
  return reshape(cut).permute(axes).reshape(whole);
}

}  // namespace tensorkeep::port
