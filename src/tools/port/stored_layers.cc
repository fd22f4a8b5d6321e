#include "tools/port/stored_layers.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/text.h"
#include "platform/fork.h"
#include "storage/paths.h"
#include "tools/port/weight_groups.h"

namespace tensorkeep::port {
namespace {

/// The variables of one kind of layer, in the order in which Keras makes them.
struct VariablePattern {
  LayerKind kind;
  std::string_view required;
  std::string_view optional;
  /// Of the first variable.
  std::size_t least_rank;
  std::size_t most_rank;
};

constexpr auto kVariablePatterns = std::to_array<VariablePattern>({
    {LayerKind::kDense, "kernel", "bias", 2, 2},
    {LayerKind::kConvolution, "kernel", "bias", 3, 5},
    {LayerKind::kConvolution, "depthwise_kernel", "pointwise_kernel bias", 3, 4},
    {LayerKind::kRecurrent, "kernel recurrent_kernel", "bias", 2, 2},
    {LayerKind::kEmbedding, "embeddings", "", 2, 2},
    {LayerKind::kBatchNorm, "moving_mean moving_variance", "gamma beta", 1, 1},
    {LayerKind::kNorm, "gamma", "beta", 1, 4},
    {LayerKind::kNorm, "beta", "", 1, 4},
    {LayerKind::kPRelu, "alpha", "", 1, 4},
});

/// The names that TF-Slim and a few layers of Keras use instead.
std::string keras_role(const std::string& variable) {
  const auto& synonyms = process_wide([] {
    return std::map<std::string, std::string>{{"weights", "kernel"},
                                              {"biases", "bias"},
                                              {"depthwise_weights", "depthwise_kernel"},
                                              {"pointwise_weights", "pointwise_kernel"},
                                              {"scale", "gamma"}};
  });
  const auto found = synonyms.find(variable);
  return found == synonyms.end() ? variable : found->second;
}

/// What variables that have only numbers would be called if their layer were one of Keras' own.
std::vector<std::string_view> likely_roles(const WeightGroup& group) {
  const auto& by_ranks = process_wide([] {
    return std::map<std::string, std::string_view>{{"2", "kernel"},
                                                   {"21", "kernel bias"},
                                                   {"3", "kernel"},
                                                   {"31", "kernel bias"},
                                                   {"32", "kernel bias"},
                                                   {"4", "kernel"},
                                                   {"41", "kernel bias"},
                                                   {"5", "kernel"},
                                                   {"51", "kernel bias"},
                                                   {"11", "gamma beta"},
                                                   {"1111", "gamma beta moving_mean moving_variance"},
                                                   {"221", "kernel recurrent_kernel bias"},
                                                   {"222", "kernel recurrent_kernel bias"}};
  });
  std::string ranks;
  for (const auto& [variable, weight] : group.variables) {
    ranks += variable == std::to_string(ranks.size()) ? std::to_string(weight.shape.size()) : "?";
  }
  const auto found = by_ranks.find(ranks);
  return found == by_ranks.end() ? std::vector<std::string_view>() : split_at(found->second, ' ');
}

bool fits_pattern(const Layer& layer, const VariablePattern& pattern) {
  const auto count_present = [&](std::string_view roles) {
    return std::ranges::count_if(split_at(roles, ' '), [&](std::string_view role) { return layer.weight(role); });
  };
  const std::vector<std::string_view> required = split_at(pattern.required, ' ');
  const bool has_all = count_present(pattern.required) == std::ssize(required) &&
                       std::ssize(required) + count_present(pattern.optional) == std::ssize(layer.weights);
  return has_all && std::ranges::all_of(required, [&](std::string_view role) {
           const Shape& shape = layer.weight(role)->shape;
           return shape.size() >= pattern.least_rank && shape.size() <= pattern.most_rank && element_count(shape) > 0;
         });
}

/// Of kind kTensor, with all of its variables, if it is of no known kind.
Layer layer_of_group(const WeightGroup& group) {
  Layer layer{LayerKind::kTensor, group.scope};
  layer.position = group.position;
  layer.holders = group.holders;
  layer.other_names = {group.route};
  const std::vector<std::string_view> likely = likely_roles(group);
  for (std::size_t index = 0; index < group.variables.size(); ++index) {
    const auto& [variable, weight] = group.variables[index];
    const std::string role = likely.empty() ? keras_role(variable) : std::string(likely[index]);
    layer.weights.emplace(layer.weights.contains(role) ? weight.name : role, weight);
  }
  const auto* pattern =
      std::ranges::find_if(kVariablePatterns, [&](const auto& one) { return fits_pattern(layer, one); });
  if (pattern != kVariablePatterns.end()) {
    layer.kind = pattern->kind;
    layer.uncertainty = likely.empty() ? "" : "has variables that the file only numbers, so its class is not known";
  }
  return layer;
}

/// A layer that is one part of a larger one.
struct LayerPart {
  /// Tells the whole from others.
  std::string whole;
  /// What its roles start with there.
  std::string prefix;
  std::string name_of_whole;
};

std::string whole_identity(const Layer& layer, const std::string& path) {
  std::string identity = path;
  for (const std::string& holder : layer.holders) {
    identity += '\n' + holder;
  }
  return identity;
}

std::optional<LayerPart> as_attention_part(const Layer& layer) {
  const std::string& route = layer.other_names[0];
  const std::string step = base_name(layer.name);
  if (layer.kind != LayerKind::kConvolution || layer.weight("kernel") == nullptr ||
      layer.weight("kernel")->shape.size() != 3) {
    return std::nullopt;
  }
  for (const std::string part : {"query", "key", "value", "output"}) {
    if (step == (part == "output" ? "attention_output" : part) || route.ends_with(part + "_dense")) {
      return LayerPart{whole_identity(layer, folder_of(route) + '\n' + folder_of(layer.name)), part + '/',
                       folder_of(layer.name)};
    }
  }
  return std::nullopt;
}

std::optional<LayerPart> as_direction(const Layer& layer) {
  const std::string& route = layer.other_names[0];
  for (const std::string direction : {"forward", "backward"}) {
    const std::size_t in_name = layer.name.rfind('/' + direction + '_');
    const std::size_t in_route = route.rfind(direction + "_layer");
    if (layer.kind == LayerKind::kRecurrent && (in_name != std::string::npos || in_route != std::string::npos)) {
      const std::string name = layer.name.substr(0, in_name);
      return LayerPart{whole_identity(layer, in_route != std::string::npos ? route.substr(0, in_route) : name),
                       direction == "forward" ? "" : "backward/", name};
    }
  }
  return std::nullopt;
}

/// Calls `complete` with the positions of each set of `count` different parts that make one whole.
template <typename AsPart, typename Complete>
void for_each_whole(const std::vector<Layer>& layers, const AsPart& as_part, std::size_t count,
                    const Complete& complete) {
  std::map<std::string, std::map<std::string, std::size_t>> wholes;
  for (std::size_t index = 0; index < layers.size(); ++index) {
    if (const std::optional<LayerPart> part = as_part(layers[index])) {
      auto& parts = wholes[part->whole];
      parts[part->prefix] = index;
      if (parts.size() == count) {
        complete(std::exchange(parts, {}), part->name_of_whole);
      }
    }
  }
}

/// The first part becomes the whole, and the others are left without weights.
void join_parts(std::vector<Layer>& layers, const std::map<std::string, std::size_t>& parts, const std::string& name,
                LayerKind kind) {
  std::map<std::string, Weight, std::less<>> weights;
  std::size_t first = layers.size();
  for (const auto& [prefix, index] : parts) {
    for (auto& [role, weight] : std::exchange(layers[index].weights, {})) {
      weights.emplace(prefix + role, std::move(weight));
    }
    first = std::min(first, index);
  }
  Layer& whole = layers[first];
  whole.kind = kind;
  whole.name = name;
  whole.weights = std::move(weights);
  std::string& route = whole.other_names[0];
  route = folder_of(route);
}

void join_attentions(std::vector<Layer>& layers, bool splits) {
  for_each_whole(layers, as_attention_part, 4, [&](const auto& parts, const std::string& name) {
    if (!splits) {
      const std::string heads = std::to_string(layers[parts.at("query/")].weight("kernel")->shape[1]);
      for (const auto& [prefix, index] : parts) {
        layers[index].settings["num_heads"] = heads;
      }
      join_parts(layers, parts, name, LayerKind::kAttention);
      return;
    }
    for (const auto& [prefix, index] : parts) {
      layers[index].kind = LayerKind::kDense;
      layers[index].joins_heads = prefix == "output/";
      layers[index].other_names.push_back(prefix.substr(0, prefix.size() - 1));
    }
  });
}

/// A recurrent layer is called after what holds its cell, unless that holds several.
void name_after_holder_of_cell(Layer& layer) {
  for (std::string* name : {&layer.name, layer.other_names.data()}) {
    const std::string holder = folder_of(*name);
    if (base_name(*name).find("cell") != std::string::npos && !holder.empty() &&
        base_name(holder).find("cells") == std::string::npos) {
      *name = holder;
    }
  }
}

void append_separable_parts(Layer layer, std::vector<Layer>& layers) {
  Layer depthwise = layer;
  depthwise.is_depthwise = true;
  depthwise.weights = {{"kernel", layer.weights.extract("depthwise_kernel").mapped()}};
  if (const auto pointwise = layer.weights.extract("pointwise_kernel")) {
    layer.weights["kernel"] = pointwise.mapped();
    depthwise.name += "/depthwise";
    layer.name += "/pointwise";
    layers.push_back(std::move(depthwise));
    layers.push_back(std::move(layer));
    return;
  }
  depthwise.weights.merge(layer.weights);
  layers.push_back(std::move(depthwise));
}

void append_bare_tensors(const WeightGroup& group, std::vector<Layer>& layers) {
  for (const auto& [variable, weight] : group.variables) {
    Layer& layer = layers.emplace_back(Layer{LayerKind::kTensor, weight.name, {{"value", weight}}});
    layer.position = group.position;
    layer.holders = group.holders;
    layer.other_names = {join_path(group.route, variable), join_path(group.scope, variable)};
  }
}

/// Layers that would share a name, or have none, take that of their route.
void make_layer_names_unique(std::vector<Layer>& layers) {
  std::map<std::string, int> uses;
  for (const Layer& layer : layers) {
    ++uses[layer.name];
  }
  for (Layer& layer : layers) {
    if (layer.name.empty() || uses[layer.name] > 1) {
      const std::string& route = layer.other_names[0];
      const bool is_free = !route.empty() && uses[route]++ == 0;
      layer.other_names.push_back(std::exchange(layer.name, is_free ? route : layer.weights.begin()->second.name));
    }
  }
}

}  // namespace

std::vector<Layer> find_stored_layers(const Description& tensors, const Grain& grain) {
  std::vector<Layer> layers;
  for (const WeightGroup& group : find_weight_groups(tensors)) {
    Layer layer = layer_of_group(group);
    const auto is_bare = [&](const auto& variable) { return grain.bare_shapes.contains(variable.second.shape); };
    if (layer.kind == LayerKind::kTensor ||
        (!layer.uncertainty.empty() && std::ranges::all_of(group.variables, is_bare))) {
      append_bare_tensors(group, layers);
    } else if (layer.weight("depthwise_kernel") != nullptr) {
      append_separable_parts(std::move(layer), layers);
    } else {
      if (layer.kind == LayerKind::kRecurrent) {
        name_after_holder_of_cell(layer);
      }
      layers.push_back(std::move(layer));
    }
  }
  join_attentions(layers, grain.splits_attention);
  if (!grain.splits_directions) {
    for_each_whole(layers, as_direction, 2, [&](const auto& parts, const std::string& name) {
      join_parts(layers, parts, name, LayerKind::kRecurrent);
    });
  }
  std::erase_if(layers, [](const Layer& layer) { return layer.weights.empty(); });
  make_layer_names_unique(layers);
  return layers;
}

bool precedes(const Layer& a, const Layer& b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a.position, b.position);
  return in_a != a.position.end() && in_b != b.position.end() && *in_a < *in_b;
}

}  // namespace tensorkeep::port
