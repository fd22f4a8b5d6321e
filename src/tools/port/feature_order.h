#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tools/port/model.h"

/// Keras flattens an image with its channels last and PyTorch with them first, so the same features reach a dense layer
/// in two orders. Each side is therefore compared with one standard order, that of Keras: position before channel.
namespace tensorkeep::port {

/// The order in which a layer has the features of its input, or of its output.
struct FeatureOrder {
  /// For each feature, its place in the standard order. Empty if it is in that order.
  std::vector<std::int64_t> places{};
  /// How many positions and channels each concatenated part has.
  std::vector<std::pair<std::int64_t, std::int64_t>> parts{};
  /// Whether they have passed an unknown step, which was taken to leave the axes as they are.
  bool is_assumed = false;
  /// Whether nothing can be said of it.
  bool is_lost = false;
};

struct FeatureOrders {
  /// Nothing for a layer that is never called.
  std::optional<FeatureOrder> input{};
  /// Only for a layer whose features are later reshaped into an image or a sequence.
  std::optional<FeatureOrder> output{};
  /// Whether its features are also used as they are.
  bool is_used_flat = false;
};

/// One for each layer, and then one for each step, which only an input or an output of the model fills.
/// `has_channels_first` tells, by step, the inputs and outputs that have their channels second.
std::vector<FeatureOrders> trace_feature_orders(const Model& model, const std::vector<bool>& has_channels_first,
                                                bool is_source);

}  // namespace tensorkeep::port
