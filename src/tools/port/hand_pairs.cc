#include "tools/port/hand_pairs.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "core/text.h"
#include "tensorkeep/error.h"

namespace tensorkeep::port {
namespace {

/// What a name in `pairs` means on one side.
struct Named {
  std::vector<std::size_t> layers{};
  /// If it is the name of one tensor of that one layer.
  std::optional<Weight> tensor{};
};

class NameIndex {
 public:
  /// The source's names may be given without their outer scopes, which depend on the kind of file.
  NameIndex(const Model& model, char separator) {
    for (std::size_t index = 0; index < model.layers.size(); ++index) {
      const Layer& layer = model.layers[index];
      add_scopes(whole_, layer.name, separator, index);
      for (const std::string& other : layer.other_names) {
        add_scopes(partial_, other, separator, index);
      }
      for (std::size_t slash = layer.name.find('/'); slash != std::string::npos;
           slash = layer.name.find('/', slash + 1)) {
        add_scopes(partial_, layer.name.substr(slash + 1), separator, index);
      }
      for (const auto& [role, weight] : layer.weights) {
        whole_[weight.name] = {{index}, weight};
        if (const std::size_t slash = weight.name.find('/'); slash != weight.name.rfind('/')) {
          // A bare tensor is there already, as a layer.
          Named& named = partial_[weight.name.substr(slash + 1)];
          if (std::ranges::count(named.layers, index) == 0) {
            named.layers.push_back(index);
          }
          named.tensor = named.layers.size() == 1 ? std::optional(weight) : std::nullopt;
        }
      }
    }
  }

  /// Null if nothing has that name.
  const Named* find(const std::string& name) const {
    for (const auto* names : {&whole_, &partial_}) {
      if (const auto found = names->find(name); found != names->end()) {
        return &found->second;
      }
    }
    return nullptr;
  }

  [[noreturn]] void refuse(const std::string& name, std::string_view side) const {
    std::vector<std::string_view> names;
    for (const auto* all : {&whole_, &partial_}) {
      for (const auto& [known, named] : *all) {
        names.push_back(known);
      }
    }
    throw InvalidArgumentError(
        fmt::format("pairs: {} has no layer or weight {}{}", side, quote(name), suggest_names(name, names)));
  }

 private:
  static void add_scopes(std::map<std::string, Named>& names, const std::string& name, char separator,
                         std::size_t layer) {
    for (std::size_t end = 0; !name.empty() && end != std::string::npos;) {
      end = name.find(separator, end + 1);
      if (Named& named = names[name.substr(0, end)]; !named.tensor && std::ranges::count(named.layers, layer) == 0) {
        named.layers.push_back(layer);
      }
    }
  }

  std::map<std::string, Named> whole_;
  std::map<std::string, Named> partial_;
};

/// Takes the transferred tensors out of their layers.
void dissolve_layers(Model& model, const std::vector<HandChoices::Transfer>& transfers,
                     Weight HandChoices::Transfer::*side) {
  for (std::size_t index = 0, count = model.layers.size(); index < count; ++index) {
    Layer& layer = model.layers[index];
    const auto is_transferred = [&](const auto& entry) {
      return std::ranges::any_of(transfers, [&](const auto& one) { return (one.*side).name == entry.second.name; });
    };
    if (std::erase_if(layer.weights, is_transferred) == 0) {
      continue;
    }
    const bool was_set_aside = std::exchange(layer.is_set_aside, true);
    for (const auto& [role, weight] : std::exchange(layer.weights, {})) {
      model.layers.push_back({LayerKind::kTensor, weight.name, {{"value", weight}}});
      model.layers.back().other_names = {weight.name};
      model.layers.back().is_set_aside = was_set_aside || role == "num_batches_tracked";
    }
  }
}

/// The name and the steps of "name | step | step".
std::pair<std::string, std::string> name_and_steps(const std::string& text) {
  const std::size_t bar = text.find(" | ");
  return {text.substr(0, bar), bar == std::string::npos ? "" : text.substr(bar)};
}

struct ResolvedPair {
  const Named* source;
  const Named* module;
  std::string module_name;
  std::string steps;
};

ResolvedPair resolve_pair(const HandPair& pair, const NameIndex& source, const NameIndex& module) {
  if (!pair.second) {
    const Named* in_source = source.find(pair.first);
    if (in_source == nullptr && module.find(pair.first) == nullptr) {
      source.refuse(pair.first, "the module has nothing of that name, and the source");
    }
    return {in_source, in_source == nullptr ? module.find(pair.first) : nullptr, "", ""};
  }
  const auto [second, steps] = name_and_steps(*pair.second);
  if (source.find(pair.first) != nullptr && module.find(second) != nullptr) {
    return {source.find(pair.first), module.find(second), second, steps};
  }
  if (source.find(second) != nullptr && module.find(pair.first) != nullptr) {
    return {source.find(second), module.find(pair.first), pair.first, steps};
  }
  if (source.find(pair.first) == nullptr) {
    source.refuse(pair.first, "the source");
  }
  module.refuse(second, "the module");
}

/// Whether the pair is about its two tensors, and not about the layers that they stand for.
bool is_transfer(const ResolvedPair& pair, const Model& source, const Model& module) {
  return pair.source != nullptr && pair.module != nullptr && pair.source->tensor && pair.module->tensor &&
         (!pair.steps.empty() || source.layers[pair.source->layers[0]].kind == LayerKind::kTensor ||
          !source.layers[pair.source->layers[0]].obstacle.empty() ||
          module.layers[pair.module->layers[0]].kind == LayerKind::kTensor);
}

/// Of two pairs that name a layer, the one that names fewer others wins.
void assign_scope(const Named& named, const std::string& scope, std::vector<std::string>& scopes,
                  std::map<std::size_t, std::size_t>& breadths) {
  for (const std::size_t layer : named.layers) {
    if (auto& breadth = breadths.emplace(layer, SIZE_MAX).first->second; named.layers.size() < breadth) {
      breadth = named.layers.size();
      scopes[layer] = scope;
    }
  }
}

}  // namespace

HandChoices apply_hand_pairs(std::span<const HandPair> pairs, Model& source, Model& module) {
  HandChoices choices;
  const NameIndex stored(source, '/');
  const NameIndex live(module, '.');
  std::vector<const HandPair*> of_layers;
  for (const HandPair& pair : pairs) {
    const ResolvedPair resolved = resolve_pair(pair, stored, live);
    if (is_transfer(resolved, source, module)) {
      choices.transfers.push_back(
          {resolved.source->tensor.value_or(Weight()), resolved.module->tensor.value_or(Weight()), resolved.steps});
    } else if (resolved.steps.empty()) {
      of_layers.push_back(&pair);
    } else {
      throw InvalidArgumentError(fmt::format("pairs: steps go between two tensors, and {} or {} is a layer",
                                             quote(pair.first), quote(resolved.module_name)));
    }
  }
  dissolve_layers(source, choices.transfers, &HandChoices::Transfer::source);
  dissolve_layers(module, choices.transfers, &HandChoices::Transfer::module);

  const NameIndex stored_rest(source, '/');
  const NameIndex live_rest(module, '.');
  choices.source_scopes.resize(source.layers.size());
  choices.module_scopes.resize(module.layers.size());
  std::map<std::size_t, std::size_t> source_breadths;
  std::map<std::size_t, std::size_t> module_breadths;
  for (const HandPair* pair : of_layers) {
    const ResolvedPair resolved = resolve_pair(*pair, stored_rest, live_rest);
    if (pair->second) {
      // A layer's tensors all stand for the layer.
      const std::string scope =
          resolved.module->layers.size() == 1 ? module.layers[resolved.module->layers[0]].name : resolved.module_name;
      assign_scope(*resolved.source, scope, choices.source_scopes, source_breadths);
      assign_scope(*resolved.module, scope, choices.module_scopes, module_breadths);
      continue;
    }
    for (const std::size_t layer : (resolved.source != nullptr ? resolved.source : resolved.module)->layers) {
      (resolved.source != nullptr ? source : module).layers[layer].is_set_aside = true;
    }
  }
  return choices;
}

}  // namespace tensorkeep::port
