#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>

#include "tools/common/roles.h"

namespace tensorkeep {
namespace {

using train::NodeId;
using train::ObjectGraph;
using train::ObjectNode;

/// A graph records no types, so an optimizer is known by its slots or by the children that its class gives it.
bool looks_like_optimizer(const ObjectGraph& graph, NodeId node) {
  const auto has = [&](std::string_view name) { return graph.child(node, name).has_value(); };
  return !graph.nodes()[node].slots.empty() || (has("_iterations") && (has("_learning_rate") || has("_variables"))) ||
         (has("iter") && has("decay")) || has("beta1_power") || (has("loss_scale") && has("base_optimizer"));
}

std::vector<bool> mark_optimizers(const ObjectGraph& graph) {
  std::vector<bool> marks(graph.nodes().size());
  for (NodeId id = 0; id < marks.size(); ++id) {
    marks[id] = looks_like_optimizer(graph, id);
  }
  for (const ObjectNode& node : graph.nodes()) {
    for (const ObjectNode::Child& child : node.children) {
      if (child.name == "optimizer" || child.name == "_optimizer") {
        marks[child.node] = true;
      }
    }
  }
  marks[0] = false;
  return marks;
}

/// Gives roles to the tensors of a graph's nodes.
class GraphRoles {
 public:
  GraphRoles(const Reader& reader, const ObjectGraph& graph) : reader_(reader), graph_(graph) {
    roles_.of_tensor.assign(reader.tensors().size(), Role::kWeights);
    for (const NodeId node : graph.order()) {
      assign(node, Role::kOptimizer);
    }
    const ObjectGraph model(without_optimizer_edges(graph));
    for (const NodeId node : model.order()) {
      assign(node, Role::kWeights);
      for (const ObjectNode::Attribute& attribute : graph.nodes()[node].attributes) {
        if (const auto [entry, is_new] = weight_called_.emplace(attribute.full_name, node); !is_new) {
          entry->second.reset();
        }
      }
    }
    for (const NodeId node : graph.order()) {
      find_average_slots(node);
      find_keras_averages(node);
    }
    for (const std::string_view name : {"save_counter", "global_step"}) {
      if (const std::optional<NodeId> counter = graph.child(0, name)) {
        assign(*counter, Role::kOther);
      }
    }
    if (const TensorInfo* stored = reader.find(train::kObjectGraphKey)) {
      roles_.of_tensor[position(*stored)] = Role::kOther;
    }
  }

  Roles release() && { return std::move(roles_); }

 private:
  std::size_t position(const TensorInfo& tensor) const { return &tensor - reader_.tensors().data(); }

  void assign(NodeId node, Role role) {
    for (const ObjectNode::Attribute& attribute : graph_.nodes()[node].attributes) {
      for (const TensorInfo& tensor : train::tensors_of(reader_, attribute)) {
        roles_.of_tensor[position(tensor)] = role;
      }
    }
  }

  const TensorInfo* value_of(std::optional<NodeId> variable) const {
    const bool has_value = variable && graph_.nodes()[*variable].attributes.size() == 1;
    return has_value ? reader_.find(graph_.nodes()[*variable].attributes[0].key) : nullptr;
  }

  void add_average(NodeId average_node, std::optional<NodeId> weight_node) {
    assign(average_node, Role::kMovingAverage);
    const TensorInfo* average = value_of(average_node);
    const TensorInfo* weight = value_of(weight_node);
    if (average != nullptr && weight != nullptr && average != weight && average->shape == weight->shape) {
      roles_.weight_of_average.emplace(position(*average), position(*weight));
    }
  }

  void find_average_slots(NodeId optimizer) {
    for (const ObjectNode::Slot& slot : graph_.nodes()[optimizer].slots) {
      if (slot.name == "average" || slot.name == "ExponentialMovingAverage") {
        add_average(slot.node, slot.variable);
      }
    }
  }

  /// Keras 3 lists the weights in the same order as their averages. Keras 2 calls an average "average/" and then what
  /// its weight is called.
  void find_keras_averages(NodeId optimizer) {
    const std::optional<NodeId> averages = graph_.child(optimizer, "_model_variables_moving_average");
    if (!averages) {
      return;
    }
    const std::optional<NodeId> weights = graph_.child(optimizer, "_trainable_variables");
    for (const ObjectNode::Child& average : graph_.nodes()[*averages].children) {
      add_average(average.node, weights ? graph_.child(*weights, average.name) : namesake_of(average.node));
    }
  }

  std::optional<NodeId> namesake_of(NodeId average) const {
    constexpr std::string_view kMark = "average/";
    for (const ObjectNode::Attribute& attribute : graph_.nodes()[average].attributes) {
      const std::string_view name = attribute.full_name;
      const std::size_t mark = name.find(kMark);
      const auto found =
          mark == std::string_view::npos ? weight_called_.end() : weight_called_.find(name.substr(mark + kMark.size()));
      if (found != weight_called_.end()) {
        return found->second;
      }
    }
    return std::nullopt;
  }

  const Reader& reader_;
  const ObjectGraph& graph_;
  Roles roles_;
  /// Nothing for a name that several weights share.
  std::unordered_map<std::string_view, std::optional<NodeId>> weight_called_;
};

}  // namespace

Roles find_roles_in_graph(const Reader& reader, const ObjectGraph& graph) {
  return GraphRoles(reader, graph).release();
}

std::vector<ObjectNode> without_optimizer_edges(const ObjectGraph& graph) {
  const std::vector<bool> is_optimizer = mark_optimizers(graph);
  std::vector<ObjectNode> nodes = graph.nodes();
  for (ObjectNode& node : nodes) {
    std::erase_if(node.children, [&](const ObjectNode::Child& child) { return is_optimizer[child.node]; });
    node.slots.clear();
  }
  return nodes;
}

}  // namespace tensorkeep
