#pragma once

#include <map>
#include <string>
#include <vector>

#include "tensorkeep/object_graph.h"

namespace tensorkeep {

/// Changes to an object graph, in terms of its paths.
struct GraphChanges {
  /// For every object that is to keep a value, except slots: its path, and the path that it is to have.
  std::map<std::string, std::string> paths;
  /// Attributes that go, as a node and a position in its `attributes`.
  std::vector<std::pair<train::NodeId, std::size_t>> removed_attributes;
  /// The paths of variables to make.
  std::vector<std::string> new_variables;
};

/// The graph after `changes`. Nodes keep their ids, and new variables follow them in order. Edges to objects that have
/// lost all their values are cut, and so are slots about them. Where all the values of an object move alike, the object
/// itself moves, with its slots and its other edges. Keys are not touched.
/// Throws InvalidArgumentError if two objects would have one path.
train::ObjectGraph apply_graph_changes(const train::ObjectGraph& graph, const GraphChanges& changes);

/// The nodes that the root leads to, numbered as TensorFlow would number them.
std::vector<train::ObjectNode> renumbered(std::vector<train::ObjectNode> nodes);

}  // namespace tensorkeep
