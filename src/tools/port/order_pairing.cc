#include "tools/port/order_pairing.h"

#include <algorithm>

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

/// By rank, the members of a list of `count` that come strictly before or after each of the others.
template <typename Before>
std::map<std::size_t, std::size_t> ranked_members(std::size_t count, const Before& is_before) {
  std::map<std::size_t, std::size_t> ranked;
  for (std::size_t member = 0; member < count; ++member) {
    std::size_t earlier = 0;
    std::size_t ordered = 0;
    for (std::size_t other = 0; other < count; ++other) {
      const bool is_earlier = is_before(other, member);
      earlier += is_earlier ? 1 : 0;
      ordered += is_earlier != is_before(member, other) ? 1 : 0;
    }
    if (ordered + 1 == count) {
      ranked[earlier] = member;
    }
  }
  return ranked;
}

/// The partners that order settles, by the source's layers.
std::map<std::size_t, std::size_t> partners_by_order(const LayerClass& tied, const Model& source,
                                                     const LayerGraph& graph) {
  std::vector<std::vector<bool>> reached;
  reached.reserve(tied.module.size());
  for (const std::size_t layer : tied.module) {
    reached.push_back(reachable_layers(graph, layer));
  }
  const auto live = ranked_members(tied.module.size(),
                                   [&](std::size_t a, std::size_t b) { return a != b && reached[a][tied.module[b]]; });
  const auto stored = ranked_members(tied.source.size(), [&](std::size_t a, std::size_t b) {
    return precedes(source.layers[tied.source[a]], source.layers[tied.source[b]]);
  });
  std::map<std::size_t, std::size_t> partners;
  for (const auto& [rank, member] : stored) {
    if (const auto found = live.find(rank); found != live.end()) {
      partners[tied.source[member]] = tied.module[found->second];
    }
  }
  return partners;
}

constexpr std::string_view kOrderAgainstNames =
    "is one of several like layers that pair one way by their order and another by their names";

std::vector<LayerClass> split_by_order(LayerClass tied, const Model& source, const Model& module,
                                       const LayerGraph& graph) {
  const std::map<std::size_t, std::size_t> partners = partners_by_order(tied, source, graph);
  std::vector<LayerClass> parts = split_by_names(tied, source, module, false);
  const auto disagrees = [&](const LayerClass& named) {
    return partners.contains(named.source[0]) && partners.at(named.source[0]) != named.module[0];
  };
  if (std::ranges::any_of(parts, disagrees)) {
    tied.conflict = kOrderAgainstNames;
    return {tied};
  }
  if (!parts.empty()) {
    return parts;
  }
  for (const auto& [stored, live] : partners) {
    parts.push_back({{stored}, {live}});
    std::erase(tied.source, stored);
    std::erase(tied.module, live);
  }
  if (tied.source.empty()) {
    return parts;
  }
  std::vector<LayerClass> named = split_by_names(tied, source, module, false);
  named = named.empty() ? split_by_attributes(tied, source, module) : named;
  for (const LayerClass& part : named) {
    const std::vector<LayerClass> finer =
        named.size() > 1 && !part.is_pair() ? split_by_order(part, source, module, graph) : std::vector{part};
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
