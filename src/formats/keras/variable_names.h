#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/keras/keras_config.h"
#include "tensorkeep/reader.h"

/// A `.weights.h5` file only numbers the variables of each object. These functions give back the names that Keras'
/// own classes use, where only one naming fits. Classes are spelled as by snake_case.
namespace tensorkeep::keras {

/// An object whose variables are to be named.
struct VariableOwner {
  std::string_view class_name;
  /// Null if the file has none.
  const ObjectConfig* config;
  std::span<const TensorInfo* const> variables;
  bool is_keras_2;
};

/// Whether layer_variable_names knows the class.
bool is_known_layer(std::string_view class_name);

/// One name for each variable, empty where it cannot be told.
std::vector<std::string_view> layer_variable_names(const VariableOwner& layer);

/// Whether an optimizer updates the variable with that name.
bool is_trained(std::string_view variable_name);

struct SlotName {
  /// Such as "momentum", or "iteration".
  std::string_view name;
  /// For a slot, its weight's position in the shapes given.
  std::optional<std::size_t> weight{};
};

/// The names of an optimizer's leading counters and then, if exactly one arrangement of slots fits the shapes of the
/// trained `weights`, those of all its slots.
std::vector<SlotName> optimizer_variable_names(const VariableOwner& optimizer, std::span<const Shape* const> weights);

}  // namespace tensorkeep::keras
