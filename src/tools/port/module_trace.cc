#include "tools/port/module_trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

namespace tensorkeep::port {
namespace {

/// In the order of their enumerations.
constexpr auto kTracedLayerKinds = std::to_array<std::string_view>(
    {"dense", "convolution", "embedding", "batch_norm", "norm", "prelu", "recurrent", "attention"});
constexpr auto kTracedStepKinds = std::to_array<std::string_view>(
    {"input", "output", "layer", "elementwise", "concatenate", "reshape", "axes", "resample", "fresh", "unknown"});

template <typename Kind>
Kind traced_kind(const auto& names, const nlohmann::json& object) {
  return static_cast<Kind>(std::ranges::find(names, object.at("kind").get<std::string>()) - names.begin());
}

Layer traced_layer(const nlohmann::json& traced, const nlohmann::json& tensors) {
  Layer layer{traced_kind<LayerKind>(kTracedLayerKinds, traced), traced.at("name")};
  layer.is_transposed = traced.value("is_transposed", false);
  for (const auto& weight : traced.at("weights").items()) {
    const std::string name = weight.value();
    layer.weights.emplace(weight.key(), Weight{name, tensors.at(name).at("shape")});
  }
  for (const auto& setting : traced.at("settings").items()) {
    const nlohmann::json& value = setting.value();
    layer.settings[setting.key()] =
        value.is_string() ? value.get<std::string>() : fmt::format("{:.6g}", value.get<double>());
  }
  return layer;
}

Step traced_step(const nlohmann::json& traced) {
  Step step{traced_kind<Step::Kind>(kTracedStepKinds, traced), traced.at("inputs"), traced.at("shape"),
            traced.at("operation"), traced.at("name")};
  step.owner = traced.at("owner");
  step.is_ordered = traced.value("is_ordered", false);
  step.axis = traced.value("axis", -1);
  step.axis_count = traced.value("axis_count", 1);
  step.margins = traced.value("margins", step.margins);
  if (traced.contains("layer")) {
    step.layer = traced["layer"].get<std::size_t>();
  }
  if (traced.contains("sequence_axis")) {
    step.sequence_axis = traced["sequence_axis"].get<std::size_t>();
  }
  for (const nlohmann::json& source : traced.value("axes", nlohmann::json::array())) {
    step.axes.push_back(source.is_null() ? std::nullopt : std::optional(Step::AxisSource{source.at(0), source.at(1)}));
  }
  if (const auto window = traced.find("window"); window != traced.end()) {
    step.window = Window{window->at("size"), window->at("stride"), window->at("dilation"), window->at("padding"),
                         window->at("counts_padding")};
  }
  return step;
}

}  // namespace

TracedModule parse_module_trace(std::string_view json) {
  const nlohmann::json trace = nlohmann::json::parse(json);
  const nlohmann::json& tensors = trace.at("tensors");
  TracedModule module;
  std::vector<Layer>& layers = module.model.layers;
  std::set<std::string> owned;
  for (const nlohmann::json& traced : trace.at("layers")) {
    for (const auto& [role, weight] : layers.emplace_back(traced_layer(traced, tensors)).weights) {
      owned.insert(weight.name);
    }
  }
  std::map<std::string, std::size_t> bare_layers;
  for (const auto& tensor : tensors.items()) {
    module.tied_names[tensor.key()] = tensor.value().at("tied_names");
    if (!owned.contains(tensor.key())) {
      bare_layers[tensor.key()] = layers.size();
      layers.push_back({LayerKind::kTensor, tensor.key(), {{"value", {tensor.key(), tensor.value().at("shape")}}}});
      layers.back().is_set_aside = !tensor.value().at("is_parameter").get<bool>();
    }
  }
  for (const nlohmann::json& traced : trace.at("steps")) {
    Step& step = module.model.steps.emplace_back(traced_step(traced));
    if (const auto bare = bare_layers.find(traced.value("tensor", "")); bare != bare_layers.end()) {
      step.kind = Step::Kind::kLayer;
      step.layer = bare->second;
    }
  }
  return module;
}

}  // namespace tensorkeep::port
