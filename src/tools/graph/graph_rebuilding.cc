#include "tools/graph/graph_rebuilding.h"

#include <algorithm>
#include <map>

#include "codec/object_graph.h"
#include "core/text.h"
#include "tools/graph/graph_surgery.h"

namespace tensorkeep {
namespace {

class GraphOfKeys {
 public:
  void add(const std::string& key, std::string_view path) {
    const std::vector<std::string_view> all = path.empty() ? std::vector<std::string_view>() : split_at(path, '/');
    const std::span<const std::string_view> steps = all;
    const auto mark = static_cast<std::size_t>(std::ranges::find(steps, format::kSlotStep) - steps.begin());
    train::NodeId node = node_at(steps.first(mark));
    if (mark + 1 < steps.size()) {
      const train::NodeId optimizer = node_at(steps.subspan(mark + 1, steps.size() - mark - 2));
      nodes_[optimizer].slots.push_back({node, format::unescape_name(steps.back()), nodes_.size()});
      node = nodes_.size();
      nodes_.emplace_back();
    }
    nodes_[node].attributes.push_back({std::string(train::kVariableValue), "", key});
  }

  std::string encode() && {
    std::vector<train::ObjectNode> nodes = renumbered(std::move(nodes_));
    format::mark_checkpoint_values(nodes);
    return format::encode_object_graph(nodes);
  }

 private:
  train::NodeId node_at(std::span<const std::string_view> steps) {
    train::NodeId node = 0;
    for (const std::string_view step : steps) {
      const auto [edge, is_new] = edges_.try_emplace({node, format::unescape_name(step)}, nodes_.size());
      if (is_new) {
        nodes_[node].children.push_back({edge->first.second, edge->second});
        nodes_.emplace_back();
      }
      node = edge->second;
    }
    return node;
  }

  std::vector<train::ObjectNode> nodes_{1};
  std::map<std::pair<train::NodeId, std::string>, train::NodeId> edges_;
};

}  // namespace

std::optional<std::string> rebuild_object_graph(std::span<const TensorInfo* const> tensors) {
  const std::string ending = format::attribute_key("", train::kVariableValue);
  GraphOfKeys graph;
  bool has_variable = false;
  for (const TensorInfo* tensor : tensors) {
    if (tensor->name.ends_with(ending)) {
      graph.add(tensor->name, std::string_view(tensor->name).substr(0, tensor->name.size() - ending.size()));
      has_variable = true;
    }
  }
  return has_variable ? std::optional(std::move(graph).encode()) : std::nullopt;
}

}  // namespace tensorkeep
