// ObjectGraph: the order of a graph's nodes, their paths, and look-ups by name.

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "codec/object_graph.h"
#include "core/text.h"

namespace tensorkeep::train {
namespace {

void check_graph_edges(const std::vector<ObjectNode>& nodes) {
  if (nodes.empty()) {
    throw InvalidArgumentError("the object graph has no root");
  }
  const auto check = [&](const std::string& name, NodeId target) {
    if (target >= nodes.size()) {
      throw InvalidArgumentError(fmt::format("the edge {} leads to object {}, but the object graph has only {}",
                                             quote(name), static_cast<std::int64_t>(target), nodes.size()));
    }
  };
  for (const ObjectNode& node : nodes) {
    for (const ObjectNode::Child& child : node.children) {
      check(child.name, child.node);
    }
    for (const ObjectNode::Slot& slot : node.slots) {
      check(slot.name, slot.variable);
      check(slot.name, slot.node);
    }
  }
}

auto child_sort_key(const ObjectNode& node) {
  return [&node](std::size_t edge) { return std::string_view(node.children[edge].name); };
}

auto slot_sort_key(const ObjectNode& node) {
  return [&node](std::size_t edge) {
    return std::pair(node.slots[edge].variable, std::string_view(node.slots[edge].name));
  };
}

/// The path of a node that is no slot.
std::string path_through_children(const ObjectGraph& graph, NodeId node) {
  std::vector<const std::string*> names;
  while (const std::optional<ObjectGraph::Origin>& origin = graph.origin(node)) {
    node = origin->parent;
    names.push_back(&graph.nodes()[node].children[origin->edge].name);
  }
  std::string path;
  for (auto name = names.rbegin(); name != names.rend(); ++name) {
    path.append(name == names.rbegin() ? "" : "/").append(format::escape_name(**name));
  }
  return path;
}

}  // namespace

ObjectGraph::ObjectGraph(std::vector<ObjectNode> nodes) : nodes_(std::move(nodes)) {
  check_graph_edges(nodes_);
  find_origins();
  sort_edges();
}

void ObjectGraph::find_origins() {
  origins_.resize(nodes_.size());
  order_.reserve(nodes_.size());
  order_.push_back(0);
  const auto reach = [&](NodeId node, const Origin& origin) {
    if (node != 0 && !origins_[node]) {
      origins_[node] = origin;
      order_.push_back(node);
    }
  };
  for (std::size_t next = 0; next < order_.size(); ++next) {
    const NodeId parent = order_[next];
    for (std::size_t edge = 0; edge < nodes_[parent].children.size(); ++edge) {
      reach(nodes_[parent].children[edge].node, {parent, edge, false});
    }
  }
  const std::size_t ordinary = order_.size();
  for (std::size_t next = 0; next < ordinary; ++next) {
    const NodeId optimizer = order_[next];
    for (std::size_t edge = 0; edge < nodes_[optimizer].slots.size(); ++edge) {
      const ObjectNode::Slot& slot = nodes_[optimizer].slots[edge];
      const std::optional<Origin>& variable = origins_[slot.variable];
      if (slot.variable == 0 || (variable && !variable->is_slot)) {
        reach(slot.node, {optimizer, edge, true});
      }
    }
  }
}

void ObjectGraph::sort_edges() {
  const auto append_sorted = [&](std::size_t count, const auto& key) {
    const auto first = sorted_.insert(sorted_.end(), count, 0);
    std::iota(first, sorted_.end(), 0);
    // Ties keep their order, so that the first of two edges with one name is the one found.
    std::sort(first, sorted_.end(), [&](std::size_t a, std::size_t b) {
      const auto order = key(a) <=> key(b);
      return std::is_eq(order) ? a < b : std::is_lt(order);
    });
  };
  first_sorted_.reserve(nodes_.size());
  for (const ObjectNode& node : nodes_) {
    first_sorted_.push_back(sorted_.size());
    append_sorted(node.children.size(), child_sort_key(node));
    append_sorted(node.slots.size(), slot_sort_key(node));
  }
}

std::string ObjectGraph::path(NodeId node) const {
  const std::optional<Origin>& last = origin(node);
  if (!last || !last->is_slot) {
    return path_through_children(*this, node);
  }
  const ObjectNode::Slot& slot = nodes_[last->parent].slots[last->edge];
  return fmt::format("{}/{}/{}/{}", path_through_children(*this, slot.variable), format::kSlotStep,
                     path_through_children(*this, last->parent), format::escape_name(slot.name));
}

std::optional<NodeId> ObjectGraph::child(NodeId parent, std::string_view name) const {
  const ObjectNode& node = nodes_.at(parent);
  const auto edges = std::span(sorted_).subspan(first_sorted_[parent], node.children.size());
  const auto found = std::ranges::lower_bound(edges, name, {}, child_sort_key(node));
  if (found == edges.end() || node.children[*found].name != name) {
    return std::nullopt;
  }
  return node.children[*found].node;
}

std::optional<NodeId> ObjectGraph::slot(NodeId optimizer, NodeId variable, std::string_view name) const {
  const ObjectNode& node = nodes_.at(optimizer);
  const auto edges = std::span(sorted_).subspan(first_sorted_[optimizer] + node.children.size(), node.slots.size());
  const std::pair wanted(variable, name);
  const auto found = std::ranges::lower_bound(edges, wanted, {}, slot_sort_key(node));
  if (found == edges.end() || slot_sort_key(node)(*found) != wanted) {
    return std::nullopt;
  }
  return node.slots[*found].node;
}

std::optional<NodeId> ObjectGraph::follow(std::span<const std::string_view> escaped_names) const {
  std::optional<NodeId> node = 0;
  if (escaped_names.size() == 1 && escaped_names[0].empty()) {
    return node;
  }
  for (auto name = escaped_names.begin(); node && name != escaped_names.end(); ++name) {
    node = child(*node, format::unescape_name(*name));
  }
  return node;
}

std::optional<NodeId> ObjectGraph::find(std::string_view path) const {
  const std::vector<std::string_view> steps = split_at(path, '/');
  const auto mark = std::find(steps.begin(), steps.end() - 1, format::kSlotStep);
  if (mark == steps.end() - 1) {
    return follow(steps);
  }
  const std::optional<NodeId> variable = follow({steps.begin(), mark});
  const std::optional<NodeId> optimizer = follow({mark + 1, steps.end() - 1});
  if (!variable || !optimizer) {
    return std::nullopt;
  }
  return slot(*optimizer, *variable, format::unescape_name(steps.back()));
}

}  // namespace tensorkeep::train
