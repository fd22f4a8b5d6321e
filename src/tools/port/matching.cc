#include "tools/port/matching.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/text.h"
#include "tools/port/flow_pairing.h"
#include "tools/port/layer_forms.h"
#include "tools/port/order_pairing.h"

namespace tensorkeep::port {
namespace {

/// Keras 3 calls the kernel of a depthwise convolution just "kernel". It is one if only that reading fits the module.
void find_depthwise_layers(Model& source, const Model& module) {
  std::set<std::string> forms;
  for (const Layer& layer : module.layers) {
    forms.insert(module_form(layer, false));
  }
  const std::vector<std::vector<std::size_t>> calls = calls_of(source);
  for (std::size_t index = 0; index < source.layers.size(); ++index) {
    Layer& layer = source.layers[index];
    if (layer.kind != LayerKind::kConvolution || layer.is_depthwise || layer.is_set_aside || !calls[index].empty()) {
      continue;
    }
    const Shape& kernel = layer.weights.at("kernel").shape;
    const Weight* bias = layer.weight("bias");
    const bool fits_as_plain = forms.contains(stored_form(layer, false));
    layer.is_depthwise = bias == nullptr || bias->shape == Shape{kernel.end()[-2] * kernel.back()};
    layer.is_depthwise = layer.is_depthwise && (layer.name.find("depthwise") != std::string::npos || !fits_as_plain) &&
                         forms.contains(stored_form(layer, false));
  }
}

class Matcher {
 public:
  Matcher(const Model& source, const Model& module, const HandChoices& choices, Findings& findings)
      : source_(source), module_(module), choices_(choices), findings_(findings) {
    const std::vector<std::vector<std::size_t>> calls = calls_of(source);
    for (std::size_t layer = 0; layer < source.layers.size(); ++layer) {
      if (!source.layers[layer].is_set_aside) {
        all_.source.push_back(layer);
        has_flow_ = has_flow_ && (!calls[layer].empty() ||
                                  (source.layers[layer].kind == LayerKind::kTensor && !source.steps.empty()));
      }
    }
    for (std::size_t layer = 0; layer < module.layers.size(); ++layer) {
      if (!module.layers[layer].is_set_aside) {
        all_.module.push_back(layer);
      }
    }
  }

  Matching run() {
    const std::vector<LayerClass> classes = has_flow_ ? pair_by_flow(first_classes(), source_, module_, findings_)
                                                      : pair_by_order(first_classes(), source_, module_);
    Matching matching{std::vector<std::optional<std::size_t>>(source_.layers.size()),
                      std::vector<bool>(source_.layers.size())};
    std::set<std::size_t> spare(all_.module.begin(), all_.module.end());
    std::vector<const LayerClass*> class_of(source_.layers.size());
    for (const LayerClass& one : classes) {
      for (const std::size_t layer : one.source) {
        class_of[layer] = &one;
      }
      for (const std::size_t layer : one.source.empty() ? std::vector<std::size_t>() : one.module) {
        spare.erase(layer);
      }
    }
    for (const std::size_t layer : all_.source) {
      matching.is_by_hand[layer] = !choices_.source_scopes[layer].empty();
      if (std::optional<Doubt> doubt = doubt_of(layer, *class_of[layer], spare)) {
        findings_.doubts.push_back(std::move(*doubt));
      } else {
        matching.partner[layer] = class_of[layer]->module[0];
      }
    }
    for (const std::size_t layer : spare) {
      if (!offered_.contains(layer)) {
        findings_.doubts.push_back(
            {module_.layers[layer].name,
             fmt::format("of the module ({}) has no counterpart in the source", form(false, layer))});
      }
    }
    if (!has_flow_) {
      findings_.notes.emplace_back(source_.steps.empty()
                                       ? "The source has no config, so layers were paired by their order and names, "
                                         "and epsilon, stride, padding and dilation were not compared."
                                       : "The config does not show all layers, so they were paired by their order and "
                                         "names, and the settings of those within your own classes were not compared.");
    }
    return matching;
  }

 private:
  std::string form(bool is_source, std::size_t layer) const {
    return is_source ? stored_form(source_.layers[layer], has_flow_) : module_form(module_.layers[layer], has_flow_);
  }

  /// Layers of one form, and of those each set that the user has paired.
  std::vector<LayerClass> first_classes() const {
    std::vector<LayerClass> classes;
    const auto scope_of = [&](bool is_source, std::size_t layer) {
      return (is_source ? choices_.source_scopes : choices_.module_scopes)[layer];
    };
    for (const LayerClass& alike :
         split_by_mark(all_, [&](bool is_source, std::size_t layer) { return form(is_source, layer); })) {
      LayerClass rest;
      for (const LayerClass& part : split_by_mark(alike, scope_of)) {
        (part.is_balanced() ? classes.emplace_back() : rest).join(part);
      }
      classes.push_back(std::move(rest));
    }
    return classes;
  }

  std::vector<std::string> names_of(const std::vector<std::size_t>& layers) {
    std::vector<std::string> names;
    for (const std::size_t layer : layers) {
      names.push_back(module_.layers[layer].name);
      offered_.insert(layer);
    }
    return names;
  }

  /// Whether a bare tensor is a vector, or a table such as one of positions: no two of its axes could be mixed up, and
  /// the module only adds it to something that is no image.
  bool has_one_layout(const Layer& stored, std::size_t partner) const {
    Shape sizes = stored.weights.at("value").shape;
    std::erase(sizes, 1);
    bool is_only_added = true;
    bool is_used = false;
    for (const Step& step : module_.steps) {
      if (std::ranges::any_of(step.inputs, [&](std::size_t input) { return module_.steps[input].layer == partner; })) {
        is_used = true;
        is_only_added = is_only_added && step.operation.ends_with("add") && step.shape.size() <= 3;
      }
    }
    return is_vector(sizes) || (sizes.size() == 2 && sizes[0] != sizes[1] && is_used && is_only_added);
  }

  std::optional<Doubt> doubt_of(std::size_t index, const LayerClass& found, const std::set<std::size_t>& spare) {
    const Layer& layer = source_.layers[index];
    const std::string& scope = choices_.source_scopes[index];
    std::vector<std::size_t> candidates = found.module;
    std::erase_if(candidates,
                  [&](std::size_t other) { return !scope.empty() && choices_.module_scopes[other] != scope; });
    if (candidates.empty()) {
      std::vector<std::string> others;
      for (const std::size_t other : scope.empty() ? std::vector(spare.begin(), spare.end()) : all_.module) {
        if (scope.empty() ? module_.layers[other].kind == layer.kind : choices_.module_scopes[other] == scope) {
          others.push_back(fmt::format("{} ({})", quote(module_.layers[other].name), form(false, other)));
        }
      }
      const std::string lead = fmt::format("({}) fits no layer {}", form(true, index),
                                           scope.empty() ? "that the module has left" : "of " + quote(scope));
      return Doubt{layer.name, others.empty() ? lead : listed_briefly(lead + ", not even", others)};
    }
    const std::string uncertainty = layer.kind == LayerKind::kTensor && !has_one_layout(layer, candidates[0])
                                        ? "belongs to no known kind of layer, so its layout is not known"
                                        : layer.uncertainty;
    const std::string reason =
        !found.conflict.empty() ? found.conflict
        : !found.is_balanced()
            ? fmt::format("is one of {} that are alike ({}), for which the module has {}",
                          counted(found.source.size(), "layer"), form(true, index), found.module.size())
        : !found.is_pair() ? "could be any of several like layers"
        : scope.empty()    ? uncertainty
                           : "";
    return reason.empty() ? std::nullopt : std::optional(Doubt{layer.name, reason, names_of(candidates)});
  }

  const Model& source_;
  const Model& module_;
  const HandChoices& choices_;
  Findings& findings_;
  LayerClass all_;
  /// Whether the source's config has a place for each of its layers.
  bool has_flow_ = true;
  /// The module's layers that some doubt names already.
  std::set<std::size_t> offered_;
};

}  // namespace

Matching match_layers(Model& source, const Model& module, const HandChoices& choices, Findings& findings) {
  find_depthwise_layers(source, module);
  return Matcher(source, module, choices, findings).run();
}

}  // namespace tensorkeep::port
