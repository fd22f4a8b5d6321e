#include "formats/keras/keras_config.h"

#include <algorithm>
#include <array>
#include <span>

#include "codec/json_walk.h"
#include "formats/common/format_limits.h"

namespace tensorkeep::keras {
namespace {

constexpr std::array<std::string_view, 8> kFlagsThatName = {
    "amsgrad", "center", "centered", "gradient_accumulation_steps", "rms_scaling", "scale", "trainable", "use_ema"};

/// The setting that holds the object at `path` below another one, or "" if that is no layer or optimizer.
std::string_view holder_of(std::span<const std::string> path) {
  if (path.size() == 2 && path[0] == "compile_config" && path[1] == "optimizer") {
    return path[1];
  }
  if (path.size() < 2 || path.size() > 3 || path[0] != "config") {
    return "";
  }
  // Before Keras 2.2.3, the config of a Sequential model was the list of its layers.
  if (path.back().empty() && (path.size() == 2 || path[1] == "layers")) {
    return "layers";
  }
  const bool holds_one = path[1] == "layer" || path[1] == "backward_layer" || path[1] == "cell";
  return path.size() == 2 && holds_one ? path[1] : std::string_view();
}

/// Keras 2 records `compile("adam")` as just that word, which stands for the class with its default settings.
ObjectConfig optimizer_called(std::string_view word) {
  constexpr std::array<std::string_view, 10> kClasses = {"Adadelta", "Adagrad", "Adam",  "AdamW",   "Adamax",
                                                         "Ftrl",     "Lion",    "Nadam", "RMSprop", "SGD"};
  const auto lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; };
  const auto* found = std::ranges::find_if(
      kClasses, [&](std::string_view name) { return std::ranges::equal(name, word, {}, lower, lower); });
  const std::string name(found != kClasses.end() ? *found : word);
  return {"optimizer", name, name, {{"amsgrad", false}, {"centered", false}, {"use_ema", false}}};
}

/// Python writes these three words where JSON has no such numbers.
std::string with_finite_numbers(std::string_view json) {
  std::string text(json);
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (in_string && text[at] == '\\') {
      ++at;
    } else if (text[at] == '"') {
      in_string = !in_string;
    } else if (!in_string && (json.substr(at).starts_with("NaN") || json.substr(at).starts_with("Infinity"))) {
      const std::string_view zero = text[at] == 'N' ? "0.0" : "0.000000";
      std::ranges::copy(zero, &text[at]);
    }
  }
  return text;
}

}  // namespace

std::optional<bool> ObjectConfig::flag(std::string_view setting) const {
  const auto found = flags.find(setting);
  return found == flags.end() ? std::nullopt : std::optional(found->second);
}

const ObjectConfig* ObjectConfig::child(std::string_view setting) const {
  const auto found = std::ranges::find(children, setting, &ObjectConfig::holder);
  return found == children.end() ? nullptr : &*found;
}

ObjectConfig parse_config(std::string_view json) {
  using Kind = format::JsonValue::Kind;
  ObjectConfig model;
  // The objects that the walk is in, each with the length of its path.
  std::vector<std::pair<ObjectConfig*, std::size_t>> open = {{&model, 0}};
  limits::EntryBudget budget;
  format::walk_json(with_finite_numbers(json), [&](const format::JsonValue& value) {
    while (open.size() > 1 && open.back().second >= value.path.size()) {
      open.pop_back();
    }
    ObjectConfig& object = *open.back().first;
    const std::span<const std::string> path = value.path.subspan(open.back().second);
    const std::string_view setting = path.size() == 2 && path[0] == "config" ? path[1] : std::string_view();
    if (value.kind == Kind::kObject && !holder_of(path).empty()) {
      budget.add(0);
      open.emplace_back(&object.children.emplace_back(ObjectConfig{std::string(holder_of(path))}), value.path.size());
    } else if (value.kind == Kind::kText && holder_of(path) == "optimizer") {
      budget.add(0);
      object.children.push_back(optimizer_called(value.text));
    } else if (path.size() == 1 && path[0] == "class_name") {
      object.class_name = value.text;
    } else if (setting == "name") {
      object.name = value.text;
    } else if (std::ranges::count(kFlagsThatName, setting) > 0) {
      object.flags[path[1]] = value.truth.value_or(value.number > 0);
    }
  });
  return model;
}

std::string snake_case(std::string_view class_name) {
  const auto is_lower = [&](std::size_t at) {
    return at < class_name.size() && class_name[at] >= 'a' && class_name[at] <= 'z';
  };
  std::string name;
  for (std::size_t at = 0; at < class_name.size(); ++at) {
    const bool is_upper = class_name[at] >= 'A' && class_name[at] <= 'Z';
    if (is_upper && at > 0 && (is_lower(at - 1) || is_lower(at + 1))) {
      name += '_';
    }
    name += is_upper ? static_cast<char>(class_name[at] - 'A' + 'a') : class_name[at];
  }
  return name;
}

}  // namespace tensorkeep::keras
