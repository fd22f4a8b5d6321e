#include "tools/graph/graph_surgery.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "codec/object_graph.h"
#include "core/text.h"

namespace tensorkeep {
namespace {

using train::NodeId;
using train::ObjectGraph;
using train::ObjectNode;

/// All before a path's last step, and that step's name.
std::pair<std::string, std::string> split_last_step(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return {slash == std::string::npos ? "" : path.substr(0, slash), format::unescape_name(path.substr(slash + 1))};
}

/// Works out which edges to move: for each value that moves, the one nearest to the root that carries it there.
class MovePlanner {
 public:
  MovePlanner(const ObjectGraph& graph, const std::map<std::string, std::string>& paths)
      : graph_(graph), paths_(paths) {}

  /// New paths, each with the old one. A parent comes before its children.
  std::map<std::string, std::string> plan() {
    for (const auto& [from, to] : paths_) {
      if (from != to) {
        plan_move(from, to);
      }
    }
    return std::move(moves_);
  }

 private:
  using Move = std::pair<std::string, std::string>;

  void plan_move(const std::string& from, const std::string& to) {
    std::vector<Move> candidates = {{from, to}};
    for (;;) {
      auto [old_parent, old_name] = split_last_step(candidates.back().first);
      auto [new_parent, new_name] = split_last_step(candidates.back().second);
      if (old_name != new_name || old_parent.empty() || new_parent.empty()) {
        break;
      }
      candidates.emplace_back(std::move(old_parent), std::move(new_parent));
    }
    while (candidates.size() > 1 && !moves_whole(candidates.back())) {
      candidates.pop_back();
    }
    const auto& [old_path, new_path] = candidates.back();
    if (const std::string& there = moves_.emplace(new_path, old_path).first->second; there != old_path) {
      throw InvalidArgumentError(
          fmt::format("{} and {} would both become {}", quote(there), quote(old_path), quote(new_path)));
    }
  }

  bool moves_whole(const Move& move) {
    const auto [known, is_new] = verdicts_.emplace(move, false);
    if (!is_new) {
      return known->second;
    }
    const auto& [from, to] = move;
    const auto own = paths_.find(from);
    bool agrees = (own == paths_.end() || own->second == to) && !graph_.find(to) && !moves_.contains(to);
    const std::string below = from + "/";
    for (auto next = paths_.lower_bound(below); agrees && next != paths_.end() && next->first.starts_with(below);
         ++next) {
      agrees = next->second == to + next->first.substr(from.size());
    }
    known->second = agrees;
    return agrees;
  }

  const ObjectGraph& graph_;
  const std::map<std::string, std::string>& paths_;
  std::map<Move, bool> verdicts_;
  std::map<std::string, std::string> moves_;
};

class GraphSurgeon {
 public:
  explicit GraphSurgeon(const ObjectGraph& graph) : graph_(graph), nodes_(graph.nodes()), held_(holders()) {}

  ObjectGraph run(const GraphChanges& changes) {
    std::vector<std::pair<NodeId, std::size_t>> removed = changes.removed_attributes;
    std::ranges::sort(removed, std::greater<>());
    for (const auto& [node, attribute] : removed) {
      nodes_[node].attributes.erase(nodes_[node].attributes.begin() + attribute);
    }
    cut_slots_of_emptied();
    const std::map<std::string, std::string> moves = MovePlanner(graph_, changes.paths).plan();
    cut_moved_and_emptied(moves);

    const NodeId first_new = nodes_.size();
    for (const std::string& path : changes.new_variables) {
      nodes_.push_back({.attributes = {{std::string(train::kVariableValue), path}}});
    }
    for (const auto& [to, from] : moves) {
      attach(graph_.find(from).value(), to);
    }
    for (std::size_t index = 0; index < changes.new_variables.size(); ++index) {
      attach(first_new + index, changes.new_variables[index]);
    }
    return ObjectGraph(std::move(nodes_));
  }

 private:
  std::vector<bool> holders() {
    format::mark_checkpoint_values(nodes_);
    std::vector<bool> holds;
    holds.reserve(nodes_.size());
    for (const ObjectNode& node : nodes_) {
      holds.push_back(node.has_checkpoint_values.value_or(false));
    }
    return holds;
  }

  void cut_slots_of_emptied() {
    const std::vector<bool> holds = holders();
    for (ObjectNode& node : nodes_) {
      std::erase_if(node.slots,
                    [&](const ObjectNode::Slot& slot) { return !holds[slot.variable] || !holds[slot.node]; });
    }
  }

  /// An edge to a variable with no value would make TensorFlow count a live one as restored.
  void cut_moved_and_emptied(const std::map<std::string, std::string>& moves) {
    std::set<std::pair<NodeId, std::string>> moved;
    for (const auto& [to, from] : moves) {
      auto [parent, name] = split_last_step(from);
      moved.emplace(graph_.find(parent).value(), std::move(name));
    }
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      std::erase_if(nodes_[id].children, [&](const ObjectNode::Child& child) {
        return moved.contains({id, child.name});
      });
    }
    const std::vector<bool> holds = holders();
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      std::erase_if(nodes_[id].children, [&](const ObjectNode::Child& child) {
        return child.node != 0 && held_[child.node] && !holds[child.node];
      });
      for (const ObjectNode::Child& child : nodes_[id].children) {
        edges_.emplace(std::pair(id, child.name), child.node);
      }
    }
  }

  /// Makes `path` lead to `node`, with new objects on the way where there are none.
  void attach(NodeId node, const std::string& path) {
    const std::vector<std::string_view> steps = split_at(path, '/');
    NodeId parent = 0;
    for (std::size_t index = 0; index < steps.size(); ++index) {
      const bool is_last = index + 1 == steps.size();
      const std::string name = format::unescape_name(steps[index]);
      const auto [edge, is_new] = edges_.emplace(std::pair(parent, name), is_last ? node : nodes_.size());
      if (is_new) {
        nodes_.resize(std::max(nodes_.size(), edge->second + 1));
        nodes_[parent].children.push_back({name, edge->second});
      } else if (is_last && edge->second != node) {
        throw InvalidArgumentError(fmt::format("{} would be the path of two objects", quote(path)));
      }
      parent = edge->second;
    }
  }

  const ObjectGraph& graph_;
  std::vector<ObjectNode> nodes_;
  /// Whether each node led to a value before the changes.
  std::vector<bool> held_;
  std::map<std::pair<NodeId, std::string>, NodeId> edges_;
};

}  // namespace

ObjectGraph apply_graph_changes(const ObjectGraph& graph, const GraphChanges& changes) {
  return GraphSurgeon(graph).run(changes);
}

std::vector<ObjectNode> renumbered(std::vector<ObjectNode> nodes) {
  constexpr NodeId kGone = -1;
  std::vector<NodeId> new_id(nodes.size(), kGone);
  ObjectGraph graph(std::move(nodes));
  const std::vector<NodeId> order(graph.order().begin(), graph.order().end());
  for (NodeId id = 0; id < order.size(); ++id) {
    new_id[order[id]] = id;
  }
  nodes = std::move(graph).release();
  std::vector<ObjectNode> kept;
  kept.reserve(order.size());
  for (const NodeId id : order) {
    ObjectNode& node = kept.emplace_back(std::move(nodes[id]));
    for (ObjectNode::Child& child : node.children) {
      child.node = new_id[child.node];
    }
    for (ObjectNode::Slot& slot : node.slots) {
      slot = {new_id[slot.variable], std::move(slot.name), new_id[slot.node]};
    }
    std::erase_if(node.slots,
                  [](const ObjectNode::Slot& slot) { return slot.variable == kGone || slot.node == kGone; });
    std::erase_if(node.children, [](const ObjectNode::Child& child) { return child.node == kGone; });
  }
  format::mark_checkpoint_values(kept);
  return kept;
}

}  // namespace tensorkeep
