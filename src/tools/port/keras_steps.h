#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "tools/port/model.h"

/// What Keras' own layers do to the shape and the axes of their input.
namespace tensorkeep::port {

/// Stands for a size that the config leaves open. Only the order of axes, and what "same" pads, depend on sizes.
constexpr std::int64_t kOpenSize = 96;

/// One call of a layer that is no model.
struct KerasCall {
  std::string class_name;
  const nlohmann::json& config;
  /// Of its inputs, of which there is at least one.
  std::vector<Shape> shapes;
  /// The leading axes that it leaves alone: the batch, and the time within TimeDistributed.
  std::size_t outer_axes = 1;
};

/// The entry of the layer of Keras 3 that does the same as `entry`, if that is a function of TensorFlow called with
/// `keywords`, or an EinsumDense that is a Dense.
std::optional<nlohmann::json> as_plain_layer(const nlohmann::json& entry, const nlohmann::json& keywords);

/// The step, without its inputs, for a layer that has no weights. One that is not known keeps its first input's shape.
Step weightless_step(const KerasCall& call);

/// Whether a layer of this class holds stored layers of that kind.
bool is_class_of(const std::string& class_name, LayerKind kind);

/// Likewise for a call of `layer`, which gets the settings that the config has for it.
Step layer_step(const KerasCall& call, Layer& layer);

}  // namespace tensorkeep::port
