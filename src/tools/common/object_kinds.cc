#include "tools/common/object_kinds.h"

#include <algorithm>
#include <array>

#include "tools/common/stored_state.h"

namespace tensorkeep {
namespace {

using train::NodeId;
using train::ObjectGraph;
using train::ObjectNode;

std::optional<ObjectKind> recorded_kind(std::string_view word) {
  constexpr auto kWords = std::to_array<std::pair<std::string_view, ObjectKind>>({
      {"module", ObjectKind::kModel},
      {"optimizer", ObjectKind::kOptimizer},
      {"schedule", ObjectKind::kOptimizer},
      {"scaler", ObjectKind::kOptimizer},
      {"metric", ObjectKind::kMetric},
      {"generator", ObjectKind::kGenerator},
      {"loader", ObjectKind::kIterator},
  });
  const auto* found = std::ranges::find(kWords, word, &std::pair<std::string_view, ObjectKind>::first);
  return found == kWords.end() ? std::nullopt : std::optional(found->second);
}

class KindFinder {
 public:
  KindFinder(const Reader& reader, const ObjectGraph& graph)
      : reader_(reader), graph_(graph), kinds_(graph.nodes().size()) {}

  std::vector<ObjectKind> run() {
    for (const NodeId node : graph_.order()) {
      kinds_[node] = kind_by_attributes(node);
      kinds_[node] = kinds_[node] ? kinds_[node] : kind_by_children(node);
    }
    for (const NodeId node : graph_.order()) {
      follow_conventions(node);
    }
    std::vector<ObjectKind> kinds(kinds_.size(), ObjectKind::kModel);
    for (const NodeId node : graph_.order().subspan(1)) {
      if (const ObjectKind kind = kinds_[node].value_or(ObjectKind::kModel); kind != ObjectKind::kModel) {
        kinds[node] = kind;
        pass_to_variables(node, kind, kinds);
      }
    }
    return kinds;
  }

 private:
  bool is_variable(NodeId node) const {
    const std::vector<ObjectNode::Attribute>& attributes = graph_.nodes()[node].attributes;
    return attributes.size() == 1 && attributes[0].name == train::kVariableValue;
  }

  std::optional<ObjectKind> kind_by_attributes(NodeId node) const {
    for (const ObjectNode::Attribute& attribute : graph_.nodes()[node].attributes) {
      if (attribute.name == kStateJson) {
        const std::optional<ObjectKind> recorded = recorded_kind(attribute.full_name);
        // The first release recorded no kinds, and later ones record only those of the classes that they know.
        return recorded ? recorded : kind_of_stored_state(reader_, attribute.key);
      }
      if (attribute.name.starts_with("ITERATOR")) {
        return ObjectKind::kIterator;
      }
      if (attribute.full_name.ends_with("seed_generator_state")) {
        return ObjectKind::kGenerator;
      }
    }
    return std::nullopt;
  }

  /// TensorFlow records no types, so an object is known by its slots or by the children that its class gives it.
  std::optional<ObjectKind> kind_by_children(NodeId node) const {
    const auto has = [&](std::string_view name) { return graph_.child(node, name).has_value(); };
    if (!graph_.nodes()[node].slots.empty() || (has("_iterations") && (has("_learning_rate") || has("_variables"))) ||
        (has("iter") && has("decay")) || has("beta1_power") || (has("loss_scale") && has("base_optimizer")) ||
        (has("inner_optimizer") && has("_variables")) || (has("current_loss_scale") && has("good_steps"))) {
      return ObjectKind::kOptimizer;
    }
    if (has("_state_var")) {
      return ObjectKind::kGenerator;
    }
    return is_metric(node) ? std::optional(ObjectKind::kMetric) : std::nullopt;
  }

  /// A metric holds counters and nothing else. Some have names that only a metric would use, and then its other
  /// variables are counters too. A `count` that is alone, or beside a `total` of another shape, may be a layer's.
  bool is_metric(NodeId node) const {
    constexpr auto kTelling = std::to_array<std::string_view>(
        {"true_positives", "false_positives", "true_negatives", "false_negatives", "total_cm", "total_mse"});
    bool has_telling_name = false;
    bool has_other_name = false;
    for (const ObjectNode::Child& child : graph_.nodes()[node].children) {
      if (is_variable(child.node)) {
        has_telling_name |= std::ranges::count(kTelling, child.name) > 0;
        has_other_name |= child.name != "total" && child.name != "count";
      } else if (graph_.nodes()[child.node].has_checkpoint_values.value_or(false)) {
        return false;
      }
    }
    if (has_other_name) {
      return has_telling_name && !is_layer(node);
    }
    const std::optional<Shape> total = shape_of_child(node, "total");
    return total && total == shape_of_child(node, "count");
  }

  /// Whether it has what Keras gives to a layer with weights, or to a model.
  bool is_layer(NodeId node) const {
    constexpr auto kParts =
        std::to_array<std::string_view>({"kernel", "_kernel", "layer_with_weights-0", "_operations", "_functional"});
    return std::ranges::any_of(kParts, [&](std::string_view name) { return graph_.child(node, name).has_value(); });
  }

  std::optional<Shape> shape_of_child(NodeId node, std::string_view name) const {
    const std::optional<NodeId> child = graph_.child(node, name);
    const TensorInfo* value =
        child && is_variable(*child) ? reader_.find(graph_.nodes()[*child].attributes[0].key) : nullptr;
    return value == nullptr ? std::nullopt : std::optional(value->shape);
  }

  /// The names of edges decide only where the object itself has not.
  void follow_conventions(NodeId node) {
    for (const ObjectNode::Child& child : graph_.nodes()[node].children) {
      if ((child.name == "optimizer" || child.name == "_optimizer") && !is_layer(child.node)) {
        kinds_[child.node] = kinds_[child.node].value_or(ObjectKind::kOptimizer);
      }
    }
    const std::optional<NodeId> keras = graph_.child(node, "keras_api");
    if (const std::optional<NodeId> metrics = keras ? graph_.child(*keras, "metrics") : std::nullopt) {
      for (const ObjectNode::Child& metric : graph_.nodes()[*metrics].children) {
        kinds_[metric.node] = ObjectKind::kMetric;
      }
    }
  }

  /// Keras also lists the variables of metrics and generators among those of the model.
  void pass_to_variables(NodeId node, ObjectKind kind, std::vector<ObjectKind>& kinds) const {
    for (const ObjectNode::Child& child : graph_.nodes()[node].children) {
      if (kind != ObjectKind::kOptimizer && child.node != 0 && is_variable(child.node)) {
        kinds[child.node] = kind;
      }
    }
  }

  const Reader& reader_;
  const ObjectGraph& graph_;
  std::vector<std::optional<ObjectKind>> kinds_;
};

std::vector<ObjectNode> without_edges_to(std::vector<ObjectNode> nodes, const std::vector<ObjectKind>& kinds) {
  for (ObjectNode& node : nodes) {
    std::erase_if(node.children,
                  [&](const ObjectNode::Child& child) { return kinds[child.node] != ObjectKind::kModel; });
    node.slots.clear();
  }
  return nodes;
}

}  // namespace

std::vector<ObjectKind> find_object_kinds(const Reader& reader, const ObjectGraph& graph) {
  return KindFinder(reader, graph).run();
}

ObjectGraph model_of(const ObjectGraph& graph, const std::vector<ObjectKind>& kinds) {
  ObjectGraph model(without_edges_to(graph.nodes(), kinds));
  const auto is_reached = [&](const ObjectNode::Child& child) { return model.origin(child.node).has_value(); };
  std::vector<ObjectNode> nodes;
  std::vector<ObjectKind> kept = kinds;
  for (const NodeId optimizer : graph.order()) {
    const std::optional<NodeId> list =
        kinds[optimizer] == ObjectKind::kOptimizer ? graph.child(optimizer, kTrainedWeights) : std::nullopt;
    if (!list || std::ranges::all_of(graph.nodes()[*list].children, is_reached)) {
      continue;
    }
    if (nodes.empty()) {
      nodes = graph.nodes();
    }
    kept[optimizer] = ObjectKind::kModel;
    nodes[optimizer].children = {{std::string(kTrainedWeights), *list}};
    std::erase_if(nodes[*list].children, is_reached);
  }
  return nodes.empty() ? std::move(model) : ObjectGraph(without_edges_to(std::move(nodes), kept));
}

}  // namespace tensorkeep
