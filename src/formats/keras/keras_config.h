#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensorkeep::keras {

/// What a model's JSON says about one layer or optimizer, as far as naming its variables needs.
struct ObjectConfig {
  /// The setting of its parent that holds it: "layers", "layer", "backward_layer", "cell" or "optimizer".
  std::string holder{};
  std::string class_name{};
  std::string name{};
  /// Its settings that are on or off. A null is off, and a whole number on.
  std::map<std::string, bool, std::less<>> flags{};
  std::vector<ObjectConfig> children{};

  std::optional<bool> flag(std::string_view setting) const;

  /// The first child that `setting` holds, or null.
  const ObjectConfig* child(std::string_view setting) const;
};

/// Throws CorruptError if `json` is malformed.
ObjectConfig parse_config(std::string_view json);

/// A class name as Keras spells it in paths and default names: "Conv2DTranspose" is "conv2d_transpose".
std::string snake_case(std::string_view class_name);

}  // namespace tensorkeep::keras
