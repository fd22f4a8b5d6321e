#include "tools/port/axis_factors.h"

#include <algorithm>

namespace tensorkeep::port {
namespace {

/// More features than any weight of a real model has rows for. Their order counts as lost.
constexpr std::int64_t kMostOrderedFeatures = std::int64_t{1} << 26U;

bool is_standard_before(const AxisFactor& a, const AxisFactor& b) {
  return a.role != b.role ? a.role < b.role : a.stride > b.stride;
}

/// For each element in the row-major order of `axis`, its indices times `weights`, summed.
std::vector<std::int64_t> weighted_places(const AxisFactors& axis, const std::vector<std::int64_t>& weights) {
  std::vector<std::int64_t> places = {0};
  for (std::size_t index = 0; index < axis.size(); ++index) {
    const AxisFactor& factor = axis[index];
    const bool is_plain = !factor.inner || factor.inner->places.empty();
    std::vector<std::int64_t> finer;
    finer.reserve(places.size() * factor.size);
    for (const std::int64_t outer : places) {
      for (std::int64_t at = 0; at < factor.size; ++at) {
        finer.push_back(outer + weights[index] * (is_plain ? at : factor.inner->places[at]));
      }
    }
    places = std::move(finer);
  }
  return places;
}

/// The order of the axis as a whole, with nothing that lies outside its factors' sizes and order.
FeatureOrder outline_of(const AxisFactors& axis) {
  if (axis.size() == 1 && axis[0].inner) {
    return *axis[0].inner;
  }
  FeatureOrder order{{}, {{1, 1}}};
  for (const AxisFactor& factor : axis) {
    (factor.role == AxisFactor::kFeatures ? order.parts[0].second : order.parts[0].first) *= factor.size;
    order.is_lost |= factor.inner && factor.inner->is_lost;
  }
  return order;
}

}  // namespace

AxisFactors plain_axis(int role, std::int64_t size) { return size > 1 ? AxisFactors{{role, size}} : AxisFactors(); }

AxisFactors lost_axis(std::int64_t size) {
  AxisFactors axis = plain_axis(AxisFactor::kFeatures, size);
  for (AxisFactor& factor : axis) {
    factor.inner = std::make_shared<FeatureOrder>(FeatureOrder{.is_lost = true});
  }
  return axis;
}

std::vector<AxisFactors> plain_axes(const Shape& shape, std::size_t feature_axis) {
  std::vector<AxisFactors> axes;
  int role = 0;
  for (const std::int64_t size : shape) {
    axes.push_back(plain_axis(axes.size() == feature_axis ? AxisFactor::kFeatures : role++, size));
  }
  return axes;
}

std::int64_t size_of(const AxisFactors& axis) {
  Shape sizes;
  std::ranges::transform(axis, std::back_inserter(sizes), &AxisFactor::size);
  return element_count(sizes);
}

bool is_in_standard_order(const AxisFactors& axis) {
  return std::ranges::is_sorted(axis, is_standard_before) && std::ranges::none_of(axis, [](const AxisFactor& factor) {
           return factor.inner && (factor.inner->is_lost || !factor.inner->places.empty());
         });
}

std::optional<std::vector<AxisFactors>> reshaped_axes(const std::vector<AxisFactors>& axes, const Shape& shape) {
  // From the last to the first. Neighbours that are still one run are joined, so that they can be cut anywhere.
  AxisFactors rest;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    for (auto factor = axis->rbegin(); factor != axis->rend(); ++factor) {
      AxisFactor* next = rest.empty() ? nullptr : &rest.back();
      if (next != nullptr && next->role == factor->role && next->size * next->stride == factor->stride &&
          !next->inner && !factor->inner) {
        next->size *= factor->size;
      } else {
        rest.push_back(*factor);
      }
    }
  }
  std::vector<AxisFactors> result;
  for (std::int64_t left : shape) {
    AxisFactors& axis = result.emplace_back();
    while (left > 1 && !rest.empty()) {
      AxisFactor& factor = rest.back();
      if (left % factor.size == 0) {
        left /= axis.emplace_back(factor).size;
        rest.pop_back();
      } else if (factor.size % left == 0 && is_in_standard_order({factor})) {
        factor.size /= left;
        factor.inner = nullptr;
        axis.push_back({factor.role, std::exchange(left, 1), factor.stride * factor.size});
      } else {
        return std::nullopt;
      }
    }
    if (left > 1) {
      return std::nullopt;
    }
  }
  return rest.empty() ? std::optional(std::move(result)) : std::nullopt;
}

AxisFactors concatenated_axis(const std::vector<AxisFactors>& parts, int role) {
  FeatureOrder joined;
  std::int64_t size = 0;
  bool is_plain = true;
  std::optional<int> highest_role;
  for (const AxisFactors& part : parts) {
    size += size_of(part);
    is_plain = is_plain && is_in_standard_order(part);
    for (const AxisFactor& factor : part) {
      highest_role = std::max(highest_role.value_or(0), factor.role);
    }
  }
  AxisFactors axis = plain_axis(highest_role.value_or(role), size);
  if (axis.empty() || (is_plain && axis[0].role != AxisFactor::kFeatures)) {
    return axis;
  }
  for (const AxisFactors& part : size <= kMostOrderedFeatures ? parts : std::vector<AxisFactors>(1, lost_axis(size))) {
    const FeatureOrder order = order_along(part);
    const auto first = static_cast<std::int64_t>(joined.places.size());
    joined.is_lost |= order.is_lost;
    for (std::int64_t at = 0, count = is_plain || joined.is_lost ? 0 : size_of(part); at < count; ++at) {
      joined.places.push_back(first + (order.places.empty() ? at : order.places[at]));
    }
    for (const auto& [positions, channels] : order.parts) {
      if (positions == 1 && !joined.parts.empty() && joined.parts.back().first == 1) {
        joined.parts.back().second += channels;
      } else {
        joined.parts.emplace_back(positions, channels);
      }
    }
  }
  if (!is_plain || joined.is_lost || joined.parts.size() > 1) {
    axis[0].inner = std::make_shared<FeatureOrder>(std::move(joined));
  }
  return axis;
}

FeatureOrder order_along(const AxisFactors& axis) {
  FeatureOrder order = outline_of(axis);
  if (axis.size() < 2 || order.is_lost || is_in_standard_order(axis)) {
    return order;
  }
  order.is_lost = size_of(axis) > kMostOrderedFeatures;
  std::vector<std::int64_t> weights(axis.size(), 1);
  for (std::size_t index = 0; index < axis.size(); ++index) {
    for (std::size_t other = 0; other < axis.size(); ++other) {
      const bool is_tied = !is_standard_before(axis[other], axis[index]) && other > index;
      weights[index] *= is_standard_before(axis[index], axis[other]) || is_tied ? axis[other].size : 1;
    }
  }
  order.places = order.is_lost ? std::vector<std::int64_t>() : weighted_places(axis, weights);
  return order;
}

FeatureOrder order_before_cutting(const AxisFactors& pieces) {
  AxisFactors as_given = pieces;
  for (std::size_t index = 0; index < as_given.size(); ++index) {
    as_given[index].role = index + 1 == as_given.size() ? AxisFactor::kFeatures : static_cast<int>(index);
  }
  std::ranges::stable_sort(as_given, std::ranges::greater(), &AxisFactor::stride);
  FeatureOrder order = order_along(as_given);
  order.parts.clear();
  return order;
}

}  // namespace tensorkeep::port
