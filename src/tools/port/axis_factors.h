#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "tools/port/feature_order.h"

/// What the axes of a value are made of, once reshapes have cut and joined them.
namespace tensorkeep::port {

/// A part of one axis of the value that a layer gave.
struct AxisFactor {
  static constexpr int kFeatures = 1000;

  /// kFeatures, or which of the other axes it was. The standard order is by role, and then by falling stride.
  int role = kFeatures;
  std::int64_t size = 1;
  /// Within that axis.
  std::int64_t stride = 1;
  /// The order within it, if that is not plain: after a concatenation of flattened images, or if it is lost.
  std::shared_ptr<const FeatureOrder> inner{};
};

/// Outermost first. None has a size of 1.
using AxisFactors = std::vector<AxisFactor>;

AxisFactors plain_axis(int role, std::int64_t size);
AxisFactors lost_axis(std::int64_t size);

/// The axes of a value whose features lie on `feature_axis`.
std::vector<AxisFactors> plain_axes(const Shape& shape, std::size_t feature_axis);

std::int64_t size_of(const AxisFactors& axis);

bool is_in_standard_order(const AxisFactors& axis);

/// Nothing if the sizes cut across the factors.
std::optional<std::vector<AxisFactors>> reshaped_axes(const std::vector<AxisFactors>& axes, const Shape& shape);

/// `role` is that of the result if the parts have no factors to tell.
AxisFactors concatenated_axis(const std::vector<AxisFactors>& parts, int role);

/// The order of the features along an axis.
FeatureOrder order_along(const AxisFactors& axis);

/// The order of the features of one layer, which have been cut into `pieces` that now stand in the standard order.
FeatureOrder order_before_cutting(const AxisFactors& pieces);

}  // namespace tensorkeep::port
