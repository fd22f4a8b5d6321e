#include "tools/common/object_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "codec/object_graph.h"
#include "core/limits.h"
#include "core/text.h"

namespace tensorkeep {
namespace {

/// Nothing if the graph has none.
std::optional<train::ObjectGraph> without_keras_lists(const train::ObjectGraph& graph) {
  const auto has_list = [](const train::ObjectNode& node) {
    return std::ranges::any_of(node.children, is_keras_list, &train::ObjectNode::Child::name);
  };
  if (std::ranges::none_of(graph.nodes(), has_list)) {
    return std::nullopt;
  }
  std::vector<train::ObjectNode> nodes(graph.nodes().size());
  for (train::NodeId id = 0; id < nodes.size(); ++id) {
    std::ranges::copy_if(graph.nodes()[id].children, std::back_inserter(nodes[id].children),
                         [](const auto& child) { return !is_keras_list(child.name); });
  }
  return train::ObjectGraph(std::move(nodes));
}

std::string with_tail(const std::string& path, const std::string& tail) {
  if (path.empty()) {
    return tail.empty() ? std::string(train::kVariableValue) : tail;
  }
  return tail.empty() ? path : path + "/" + tail;
}

/// Finds the paths of a graph's nodes.
class PlaceFinder {
 public:
  explicit PlaceFinder(const StoredObjects& objects)
      : objects_(objects),
        pruned_model_(without_keras_lists(objects.model)),
        pruned_graph_(without_keras_lists(objects.graph)),
        model_routes_(pruned_model_ ? *pruned_model_ : objects.model),
        routes_(pruned_graph_ ? *pruned_graph_ : objects.graph),
        optimizer_of_(objects.kinds.size()) {
    for (const train::NodeId node : routes_.order().subspan(1)) {
      const std::optional<train::NodeId> outer = optimizer_of_[routes_.origin(node).value().parent];
      optimizer_of_[node] = !outer && objects.kinds[node] == ObjectKind::kOptimizer ? node : outer;
    }
    for (const train::NodeId parent : objects.model.order()) {
      const std::vector<train::ObjectNode::Child>& children = objects.model.nodes()[parent].children;
      for (std::size_t edge = 0; edge < children.size(); ++edge) {
        const auto& first = objects.model.origin(children[edge].node);
        if (first && first->parent == parent && first->edge != edge) {
          further_edges_[children[edge].node].push_back(children[edge].name);
        }
      }
    }
  }

  /// All but what differs between the tensors of one node.
  ObjectPlace place_of(train::NodeId node) const {
    const train::ObjectGraph::Origin origin = objects_.graph.origin(node).value_or(train::ObjectGraph::Origin());
    const bool in_model = node == 0 || objects_.model.origin(node).has_value();
    ObjectPlace place{node, 0, in_model, !in_model && origin.is_slot,
                      (in_model ? objects_.model : objects_.graph).path(node)};
    const train::ObjectGraph& routes = in_model ? model_routes_ : routes_;
    place.is_listed = node != 0 && !place.is_slot && !routes.origin(node);
    const bool is_pruned = (in_model ? pruned_model_ : pruned_graph_).has_value();
    place.route = !is_pruned || place.is_listed || place.is_slot ? place.node_path : routes.path(node);
    if (place.is_slot) {
      place.optimizer = objects_.graph.path(origin.parent);
    } else if (const std::optional<train::NodeId> optimizer = optimizer_of_[node]; optimizer && !in_model) {
      place.optimizer = routes_.path(*optimizer);
      place.part = place.route.substr(place.optimizer.size());
    }
    if (const auto further = further_edges_.find(node); further != further_edges_.end()) {
      for (const std::string_view edge : further->second) {
        place.tied_paths.push_back(place.node_path.substr(0, place.node_path.rfind('/') + 1) +
                                   format::escape_name(edge));
      }
    }
    return place;
  }

 private:
  const StoredObjects& objects_;
  std::optional<train::ObjectGraph> pruned_model_;
  std::optional<train::ObjectGraph> pruned_graph_;
  const train::ObjectGraph& model_routes_;
  const train::ObjectGraph& routes_;
  /// For each node, the outermost optimizer on its route.
  std::vector<std::optional<train::NodeId>> optimizer_of_;
  std::map<train::NodeId, std::vector<std::string_view>> further_edges_;
};

}  // namespace

std::string ObjectPlace::path() const { return with_tail(node_path, tail); }

StoredObjects::StoredObjects(const Reader& reader, train::ObjectGraph stored)
    : graph(std::move(stored)),
      kinds(find_object_kinds(reader, graph)),
      model(model_of(graph, kinds)),
      places(reader.tensors().size()) {
  const PlaceFinder finder(*this);
  std::uint64_t path_bytes = 0;
  for (const train::NodeId node : graph.order()) {
    const std::vector<train::ObjectNode::Attribute>& attributes = graph.nodes()[node].attributes;
    for (std::size_t index = 0; index < attributes.size(); ++index) {
      const train::ObjectNode::Attribute& attribute = attributes[index];
      for (const TensorInfo& tensor : train::tensors_of(reader, attribute)) {
        ObjectPlace place = finder.place_of(node);
        place.attribute = index;
        if (attribute.name == train::kVariableValue && tensor.name == attribute.key) {
          place.own_name = attribute.full_name;
        } else {
          place.tail = format::escape_name(attribute.name) + tensor.name.substr(attribute.key.size());
          place.tied_paths.clear();
        }
        place.route = with_tail(place.route, place.tail);
        place.part += place.tail;
        if ((path_bytes += place.node_path.size() * (1 + place.tied_paths.size()) + place.route.size()) >
            limits::kIndexBytes) {
          throw UnsupportedError(fmt::format("{}: the paths of its objects are past the limit of {} bytes",
                                             reader.path(), limits::kIndexBytes));
        }
        places[&tensor - reader.tensors().data()] = std::move(place);
      }
    }
  }
}

bool is_keras_list(std::string_view edge) {
  constexpr auto kLists =
      std::to_array<std::string_view>({"variables", "trainable_variables", "non_trainable_variables", "_all_variables",
                                       "_variables", kTrainedWeights, "keras_api"});
  return std::ranges::count(kLists, edge) > 0;
}

std::string unescaped_path(std::string_view path) {
  if (path.find('.') == std::string_view::npos) {
    return std::string(path);
  }
  std::string plain;
  for (const std::string_view step : split_at(path, '/')) {
    plain.append(format::unescape_name(step)).append("/");
  }
  plain.pop_back();
  return plain;
}

}  // namespace tensorkeep
