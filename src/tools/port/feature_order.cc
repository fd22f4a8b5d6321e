#include "tools/port/feature_order.h"

#include <algorithm>
#include <set>

#include "tools/port/axis_factors.h"

namespace tensorkeep::port {
namespace {

struct ValueLayout {
  std::vector<AxisFactors> axes{};
  /// The layers and inputs whose features it holds, by their place among the orders.
  std::set<std::size_t> origins{};
  /// As in FeatureOrder.
  bool is_assumed = false;
  /// Whether it is a weight or a constant, which takes the layout of what it is combined with.
  bool is_passive = false;
};

/// A layer that is called several times must see one order.
void record_order(std::optional<FeatureOrder>& recorded, FeatureOrder order) {
  if (recorded) {
    order.is_lost |= recorded->is_lost || recorded->places != order.places;
    order.is_assumed |= recorded->is_assumed;
  }
  recorded = std::move(order);
}

class OrderTracer {
 public:
  OrderTracer(const Model& model, const std::vector<bool>& has_channels_first, bool is_source)
      : orders(model.layers.size() + model.steps.size()), model_(model), is_source_(is_source) {
    for (const Step& step : model.steps) {
      layouts_.push_back(layout_after(step, has_channels_first[layouts_.size()]));
    }
  }

  std::vector<FeatureOrders> orders;

 private:
  static std::size_t feature_axis(std::int64_t axis, std::size_t rank) {
    return resolve_axis(axis, rank).value_or(rank == 0 ? 0 : rank - 1);
  }

  static ValueLayout fresh(const Step& step, std::int64_t axis) {
    return {plain_axes(step.shape, feature_axis(axis, step.shape.size()))};
  }

  ValueLayout layout_after(const Step& step, bool has_channels_first) {
    const Layer* layer = step.layer ? &model_.layers[*step.layer] : nullptr;
    const std::size_t own = model_.layers.size() + layouts_.size();
    if (step.inputs.empty()) {
      ValueLayout layout = fresh(step, has_channels_first ? 1 : -1);
      layout.is_passive = step.kind != Step::Kind::kInput;
      layout.origins = layout.is_passive ? std::set<std::size_t>() : std::set{own};
      return layout;
    }
    ValueLayout input = layouts_[step.inputs[0]];
    switch (step.kind) {
      case Step::Kind::kOutput:
        orders[own].input = use_features(input, has_channels_first ? 1 : -1, 1, true);
        return {};
      case Step::Kind::kLayer:
        return layer != nullptr && is_per_feature(layer->kind) ? after_per_feature_layer(step, std::move(input))
                                                               : after_mixing_layer(step, std::move(input));
      case Step::Kind::kElementwise:
      case Step::Kind::kConcatenate:
        return combined(step);
      case Step::Kind::kReshape:
        return reshaped(step, std::move(input));
      case Step::Kind::kAxes:
        return rearranged(step, std::move(input));
      case Step::Kind::kResample:
        return resampled(step, std::move(input));
      case Step::Kind::kUnknown:
        return after_unknown_step(step, std::move(input));
      default:
        return fresh(step, step.axis);
    }
  }

  /// Something takes `count` axes of `value` for its features, and the others for positions. If those others hold
  /// pieces of some layer's features, that tells the order of those features.
  FeatureOrder use_features(ValueLayout& value, std::int64_t axis, std::size_t count, bool consumes) {
    const std::size_t first = feature_axis(axis, value.axes.size());
    const auto holds_features = [&](std::size_t index) { return index >= first && index < first + count; };
    AxisFactors features;
    AxisFactors pieces;
    for (std::size_t index = 0; index < value.axes.size(); ++index) {
      for (const AxisFactor& factor : value.axes[index]) {
        if (holds_features(index) || factor.role == AxisFactor::kFeatures) {
          (holds_features(index) ? features : pieces).push_back(factor);
        }
      }
    }
    const bool is_cut = !pieces.empty();
    std::ranges::copy_if(features, std::back_inserter(pieces),
                         [](const AxisFactor& factor) { return factor.role == AxisFactor::kFeatures; });
    for (const std::size_t origin : value.origins) {
      if (is_cut) {
        FeatureOrder order = order_before_cutting(pieces);
        order.is_assumed = value.is_assumed;
        record_order(orders[origin].output, std::move(order));
      }
      orders[origin].is_used_flat |= !is_cut && consumes;
    }
    int role = 0;
    for (std::size_t index = 0; index < value.axes.size(); ++index) {
      if (!holds_features(index)) {
        value.axes[index] = plain_axis(role++, size_of(value.axes[index]));
      } else if (is_cut && features.size() == 1) {
        value.axes[index] = plain_axis(AxisFactor::kFeatures, size_of(value.axes[index]));
      }
    }
    if (is_cut) {
      value.origins.clear();
    }
    FeatureOrder order = order_along(features);
    order.is_assumed = value.is_assumed && (is_source_ || features.size() > 1);
    return order;
  }

  ValueLayout after_per_feature_layer(const Step& step, ValueLayout value) {
    const std::size_t layer = step.layer.value_or(0);
    // One slope for all features says nothing about where they are.
    if (element_count(model_.layers[layer].weights.rbegin()->second.shape) > 1 && !value.axes.empty()) {
      record_order(orders[layer].input, use_features(value, step.axis, step.axis_count, false));
      value.origins.insert(layer);
    }
    return value;
  }

  ValueLayout after_mixing_layer(const Step& step, ValueLayout value) {
    const std::size_t layer = step.layer.value_or(0);
    if (model_.layers[layer].kind != LayerKind::kEmbedding) {
      record_order(orders[layer].input, use_features(value, step.axis, 1, true));
    }
    // The keys and values of an attention and the first state of a recurrence are never reordered.
    for (std::size_t index = 1; index < step.inputs.size(); ++index) {
      ValueLayout other = layouts_[step.inputs[index]];
      const FeatureOrder order = use_features(other, -1, 1, true);
      if (auto& recorded = orders[layer].input; recorded && !order.places.empty()) {
        recorded->is_lost = true;
      }
    }
    ValueLayout result = fresh(step, step.axis);
    result.origins = {layer};
    return result;
  }

  /// Each axis is that of the first input which has it at full size.
  ValueLayout combined(const Step& step) const {
    ValueLayout result = fresh(step, -1);
    result.is_passive = true;
    std::vector<std::vector<AxisFactors>> found(step.shape.size());
    // Past the last axis if none is concatenated.
    const std::size_t joined = step.kind == Step::Kind::kConcatenate
                                   ? resolve_axis(step.axis, found.size()).value_or(found.size())
                                   : found.size();
    for (const std::size_t input : step.inputs) {
      const ValueLayout& value = layouts_[input];
      result.origins.insert(value.origins.begin(), value.origins.end());
      result.is_assumed |= value.is_assumed;
      result.is_passive &= value.is_passive;
      for (std::size_t back = 1; back <= std::min(value.axes.size(), found.size()); ++back) {
        const AxisFactors& axis = value.axes[value.axes.size() - back];
        const std::size_t index = found.size() - back;
        if (index == joined || (!value.is_passive && size_of(axis) == step.shape[index])) {
          found[index].push_back(axis);
        }
      }
    }
    for (std::size_t index = 0; index < found.size(); ++index) {
      if (index != joined && !found[index].empty()) {
        const auto agrees = [&](const AxisFactors& axis) {
          return order_along(axis).places == order_along(found[index][0]).places;
        };
        result.axes[index] = std::ranges::all_of(found[index], agrees) ? found[index][0] : lost_axis(step.shape[index]);
      }
    }
    if (joined < found.size()) {
      result.axes[joined].clear();
      const bool has_features = std::ranges::any_of(result.axes, [](const AxisFactors& axis) {
        return std::ranges::count(axis, AxisFactor::kFeatures, &AxisFactor::role) > 0;
      });
      const AxisFactors axis =
          concatenated_axis(found[joined], has_features ? static_cast<int>(joined) : AxisFactor::kFeatures);
      result.axes[joined] = size_of(axis) == step.shape[joined] ? axis : lost_axis(step.shape[joined]);
    }
    return result;
  }

  ValueLayout reshaped(const Step& step, ValueLayout value) const {
    if (std::optional<std::vector<AxisFactors>> axes = reshaped_axes(value.axes, step.shape)) {
      value.axes = std::move(*axes);
      return value;
    }
    AxisFactors all;
    for (const AxisFactors& axis : value.axes) {
      all.insert(all.end(), axis.begin(), axis.end());
    }
    value.axes = fresh(step, -1).axes;
    if (!is_in_standard_order(all)) {
      std::ranges::transform(step.shape, value.axes.begin(), lost_axis);
    }
    return value;
  }

  ValueLayout rearranged(const Step& step, ValueLayout value) const {
    value.axes.clear();
    for (std::size_t index = 0; index < step.shape.size(); ++index) {
      AxisFactors axis;
      if (const std::optional<Step::AxisSource>& source = step.axes.at(index)) {
        const ValueLayout& input = layouts_[step.inputs.at(source->input)];
        axis = source->axis < input.axes.size() ? input.axes[source->axis] : AxisFactors();
        value.is_assumed |= input.is_assumed;
        value.is_passive &= input.is_passive;
      }
      const std::int64_t size = step.shape[index];
      value.axes.push_back(size_of(axis) == size ? axis
                           : !is_in_standard_order(axis)
                               ? lost_axis(size)
                               : plain_axis(axis.empty() ? static_cast<int>(index) : axis.back().role, size));
    }
    return value;
  }

  ValueLayout resampled(const Step& step, ValueLayout value) {
    use_features(value, step.axis, 1, false);
    ValueLayout result = fresh(step, step.axis);
    const std::size_t axis = feature_axis(step.axis, step.shape.size());
    if (value.axes.size() == step.shape.size() && size_of(value.axes.at(axis)) == step.shape[axis]) {
      result.axes[axis] = value.axes[axis];
      result.origins = std::move(value.origins);
    }
    return result;
  }

  /// The source's own layers are taken to keep their channels last. In the module, an axis is recognised by its size.
  ValueLayout after_unknown_step(const Step& step, ValueLayout value) {
    const Shape& before = model_.steps[step.inputs[0]].shape;
    ValueLayout result = before == step.shape ? value : fresh(step, -1);
    result.is_assumed = true;
    if (is_source_ || before == step.shape) {
      return result;
    }
    const bool was_standard = std::ranges::all_of(value.axes, is_in_standard_order);
    for (std::size_t index = 0; index < step.shape.size(); ++index) {
      const auto count = std::ranges::count(before, step.shape[index]);
      if (count == 1) {
        result.axes[index] = value.axes[std::ranges::find(before, step.shape[index]) - before.begin()];
      } else if (count == 0 || !was_standard) {
        result.axes[index] = lost_axis(step.shape[index]);
      }
    }
    // TensorFlow's depth_to_space reads the channels in another order.
    for (const std::size_t origin : step.operation == "pixel_shuffle" ? value.origins : std::set<std::size_t>()) {
      record_order(orders[origin].output, {.is_lost = true});
    }
    return result;
  }

  const Model& model_;
  bool is_source_;
  std::vector<ValueLayout> layouts_;
};

}  // namespace

std::vector<FeatureOrders> trace_feature_orders(const Model& model, const std::vector<bool>& has_channels_first,
                                                bool is_source) {
  return OrderTracer(model, has_channels_first, is_source).orders;
}

}  // namespace tensorkeep::port
