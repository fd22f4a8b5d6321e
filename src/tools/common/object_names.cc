#include "tools/common/object_names.h"

#include <fmt/core.h>

#include <unordered_map>

#include "codec/object_graph.h"
#include "core/limits.h"
#include "tools/common/roles.h"

namespace tensorkeep {
namespace {

void choose_readable_names(const Reader& reader, std::span<std::optional<ObjectPlace>> places) {
  std::unordered_map<std::string, int> uses;
  for (std::size_t tensor = 0; tensor < places.size(); ++tensor) {
    const std::optional<ObjectPlace>& place = places[tensor];
    const std::string fallback = place ? place->path() : reader.tensors()[tensor].name;
    ++uses[fallback];
    if (place && place->readable != fallback) {
      ++uses[place->readable];
    }
  }
  for (std::optional<ObjectPlace>& place : places) {
    if (place && (place->readable.find('/') == std::string::npos || uses[place->readable] > 1)) {
      place->readable = place->path();
    }
  }
}

}  // namespace

std::string ObjectPlace::path() const {
  if (node_path.empty()) {
    return tail.empty() ? std::string(train::kVariableValue) : tail;
  }
  return tail.empty() ? node_path : node_path + "/" + tail;
}

std::vector<std::optional<ObjectPlace>> find_object_places(const Reader& reader, const train::ObjectGraph& graph) {
  const train::ObjectGraph model(without_optimizer_edges(graph));
  std::vector<std::optional<ObjectPlace>> places(reader.tensors().size());
  std::uint64_t path_bytes = 0;
  for (const train::NodeId node : graph.order()) {
    const std::vector<train::ObjectNode::Attribute>& attributes = graph.nodes()[node].attributes;
    const bool in_model = node == 0 || model.origin(node).has_value();
    const bool is_slot = !in_model && graph.origin(node).value_or(train::ObjectGraph::Origin()).is_slot;
    for (std::size_t index = 0; index < attributes.size(); ++index) {
      const train::ObjectNode::Attribute& attribute = attributes[index];
      for (const TensorInfo& tensor : train::tensors_of(reader, attribute)) {
        ObjectPlace place{node, index, in_model, is_slot, (in_model ? model : graph).path(node)};
        if (attribute.name == train::kVariableValue && tensor.name == attribute.key) {
          place.readable = attribute.full_name;
        } else {
          place.tail = format::escape_name(attribute.name) + tensor.name.substr(attribute.key.size());
        }
        if ((path_bytes += place.node_path.size() + 1) > limits::kIndexBytes) {
          throw UnsupportedError(fmt::format("{}: the paths of its objects are past the limit of {} bytes",
                                             reader.path(), limits::kIndexBytes));
        }
        places[&tensor - reader.tensors().data()] = std::move(place);
      }
    }
  }
  choose_readable_names(reader, places);
  return places;
}

}  // namespace tensorkeep
