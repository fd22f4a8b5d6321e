#include "tools/port/order_pairing.h"

#include <algorithm>

#include "core/text.h"
#include "storage/paths.h"
#include "tools/port/layer_graph.h"
#include "tools/port/stored_layers.h"

namespace tensorkeep::port {
namespace {

/// By layer, whether it depends on `start`.
std::vector<bool> reachable_layers(const LayerGraph& graph, std::size_t start) {
  std::vector<bool> reached(graph.consumers.size());
  for (std::vector<std::size_t> open = {start}; !open.empty();) {
    const std::size_t layer = open.back();
    open.pop_back();
    for (const auto& [node, link] : graph.consumers[layer]) {
      if (graph.is_layer(node) && !reached[node]) {
        reached[node] = true;
        open.push_back(node);
      }
    }
  }
  return reached;
}

/// `layers` in an order that agrees with `is_before`, and each count of them that all come strictly before the rest.
template <typename Before>
std::pair<std::vector<std::size_t>, std::set<std::size_t>> order_and_cuts(std::vector<std::size_t> layers,
                                                                          const Before& is_before) {
  const auto is_strictly_before = [&](std::size_t a, std::size_t b) { return is_before(a, b) && !is_before(b, a); };
  std::map<std::size_t, std::ptrdiff_t> earlier;
  for (const std::size_t layer : layers) {
    earlier[layer] = std::ranges::count_if(layers, [&](std::size_t other) { return is_strictly_before(other, layer); });
  }
  std::ranges::stable_sort(layers, {}, [&](std::size_t layer) { return earlier[layer]; });
  std::set<std::size_t> cuts;
  for (std::size_t index = 0, last_tied = 0; index < layers.size(); ++index) {
    for (std::size_t other = std::max(index, last_tied); other < layers.size(); ++other) {
      last_tied = is_strictly_before(layers[index], layers[other]) ? last_tied : other;
    }
    if (last_tied == index) {
      cuts.insert(index + 1);
    }
  }
  return {std::move(layers), std::move(cuts)};
}

auto order_in_module(const LayerClass& tied, const LayerGraph& graph) {
  std::map<std::size_t, std::vector<bool>> reached;
  for (const std::size_t layer : tied.module) {
    reached[layer] = reachable_layers(graph, layer);
  }
  return order_and_cuts(tied.module, [&](std::size_t a, std::size_t b) -> bool { return reached[a][b]; });
}

/// The shortest stretches that follow one another on both sides, such as single layers or the layers of one block.
std::vector<LayerClass> split_into_stretches(const LayerClass& tied, const Model& source, const LayerGraph& graph) {
  const auto [live, live_cuts] = order_in_module(tied, graph);
  const auto [stored, stored_cuts] = order_and_cuts(
      tied.source, [&](std::size_t a, std::size_t b) { return precedes(source.layers[a], source.layers[b]); });
  std::vector<LayerClass> stretches;
  LayerClass open;
  for (std::size_t index = 0; index < stored.size(); ++index) {
    open.join({{stored[index]}, {live[index]}});
    if (stored_cuts.contains(index + 1) && live_cuts.contains(index + 1)) {
      stretches.push_back(std::exchange(open, {}));
    }
  }
  return stretches;
}

/// "norm12" gives "norm" and "12", and "dense_1" gives "dense" and "1".
std::pair<std::string, std::string> stem_and_number(const std::string& name) {
  return {name.substr(0, name.find_last_not_of("_0123456789") + 1),
          name.substr(name.find_last_not_of("0123456789") + 1)};
}

/// Pairs a chain of the module with layers whose routes differ only in a last number. Keras gives those numbers to the
/// layers of a Sequential model in their order. Where the user gave them, as in "layernorm1" and "layernorm2", the
/// module must count the same way. Returns nothing otherwise.
std::vector<LayerClass> split_by_numbers(LayerClass tied, const Model& source, const Model& module,
                                         const LayerGraph& graph) {
  const auto route_of = [&](std::size_t layer) { return stem_and_number(source.layers[layer].other_names.at(0)); };
  std::ranges::sort(tied.source, {}, [&](std::size_t layer) {
    const std::string number = route_of(layer).second;
    return std::pair(number.size(), number);
  });
  const auto [live, cuts] = order_in_module(tied, graph);
  std::vector<LayerClass> pairs;
  for (const std::size_t index : tied.source) {
    const Layer& layer = source.layers[index];
    const std::size_t partner = live[pairs.size()];
    const auto [stem, number] = route_of(index);
    const bool is_listed = base_name(folder_of(stem)) == "layers";
    const bool is_in_sequential = is_listed && without_numbering(base_name(folder_of(layer.name))) == "sequential";
    const bool counts_alike = !is_listed && base_name(layer.other_names[0]) != base_name(layer.name) &&
                              !number.empty() && number == stem_and_number(module.layers[partner].name).second;
    if (cuts.size() != live.size() || stem != route_of(tied.source[0]).first || !(is_in_sequential || counts_alike)) {
      return {};
    }
    pairs.push_back({{index}, {partner}});
  }
  return pairs;
}

constexpr std::string_view kOrderAgainstNames =
    "is one of several like layers that pair one way by their order and another by their names";

std::vector<LayerClass> split_by_order(LayerClass tied, const Model& source, const Model& module,
                                       const LayerGraph& graph) {
  const std::vector<LayerClass> stretches = split_into_stretches(tied, source, graph);
  std::map<std::size_t, const LayerClass*> stretch_of;
  for (const LayerClass& stretch : stretches) {
    for (const std::size_t layer : stretch.source) {
      stretch_of[layer] = &stretch;
    }
  }
  std::vector<LayerClass> parts = split_by_names(tied, source, module, false);
  const auto disagrees = [&](const LayerClass& named) {
    return std::ranges::count(stretch_of.at(named.source[0])->module, named.module[0]) == 0;
  };
  if (std::ranges::any_of(parts, disagrees)) {
    tied.conflict = kOrderAgainstNames;
    return {tied};
  }
  if (!parts.empty()) {
    return parts;
  }
  const std::vector<LayerClass> coarse = stretches.size() > 1 ? stretches : split_by_attributes(tied, source, module);
  if (coarse.size() == 1) {
    parts = split_by_numbers(tied, source, module, graph);
    return parts.empty() ? coarse : parts;
  }
  for (const LayerClass& part : coarse) {
    const std::vector<LayerClass> finer =
        part.is_pair() ? std::vector{part} : split_by_order(part, source, module, graph);
    parts.insert(parts.end(), finer.begin(), finer.end());
  }
  return parts;
}

/// Whether data flows against the source's order between two of the pairs.
bool runs_against_order(const std::vector<LayerClass>& parts, const Model& source, const LayerGraph& graph) {
  return std::ranges::any_of(parts, [&](const LayerClass& first) {
    const std::vector<bool> reached = first.is_pair() ? reachable_layers(graph, first.module[0]) : std::vector<bool>();
    return first.is_pair() && std::ranges::any_of(parts, [&](const LayerClass& second) {
             return second.is_pair() && reached[second.module[0]] &&
                    precedes(source.layers[second.source[0]], source.layers[first.source[0]]) &&
                    !reachable_layers(graph, second.module[0])[first.module[0]];
           });
  });
}

}  // namespace

std::vector<LayerClass> pair_by_order(const std::vector<LayerClass>& classes, const Model& source,
                                      const Model& module) {
  const LayerGraph graph(module);
  std::vector<LayerClass> result;
  for (const LayerClass& one : classes) {
    const bool is_open = one.is_balanced() && !one.is_pair();
    std::vector<LayerClass> parts = is_open ? split_by_order(one, source, module, graph) : std::vector{one};
    if (parts.size() > 1 && runs_against_order(parts, source, graph)) {
      parts = {{one.source, one.module, std::string(kOrderAgainstNames)}};
    }
    result.insert(result.end(), parts.begin(), parts.end());
  }
  return result;
}

}  // namespace tensorkeep::port
