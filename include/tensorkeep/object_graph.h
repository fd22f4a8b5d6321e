#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/reader.h"

namespace tensorkeep::train {

/// The name of the string tensor that holds a checkpoint's object graph.
constexpr std::string_view kObjectGraphKey = "_CHECKPOINTABLE_OBJECT_GRAPH";

/// The name of a variable's one attribute.
constexpr std::string_view kVariableValue = "VARIABLE_VALUE";

/// A position in ObjectGraph::nodes. The root is 0.
using NodeId = std::size_t;

/// One object as a checkpoint records it. Names are as the program spelled them; only keys and paths are escaped.
struct ObjectNode {
  struct Child {
    std::string name;
    NodeId node = 0;
    friend bool operator==(const Child&, const Child&) = default;
  };

  /// A value that the object holds itself.
  struct Attribute {
    std::string name;
    /// A variable's own name, which need not be unique. Empty for other values.
    std::string full_name{};
    /// The tensor that stores it or, as for TensorFlow's hash tables, the start of the names of several.
    std::string key{};
    friend bool operator==(const Attribute&, const Attribute&) = default;
  };

  /// State that this object, an optimizer, keeps in `node` about `variable`.
  struct Slot {
    NodeId variable = 0;
    std::string name;
    NodeId node = 0;
    friend bool operator==(const Slot&, const Slot&) = default;
  };

  /// User code in TensorFlow that stores the object under keys of its own.
  struct RegisteredSaver {
    std::string name;
    std::string object_name;
    friend bool operator==(const RegisteredSaver&, const RegisteredSaver&) = default;
  };

  std::vector<Child> children{};
  std::vector<Attribute> attributes{};
  std::vector<Slot> slots{};
  std::optional<RegisteredSaver> registered_saver{};
  /// Whether anything is stored for this object or one that it leads to. Old files do not say.
  std::optional<bool> has_checkpoint_values{};

  friend bool operator==(const ObjectNode&, const ObjectNode&) = default;
};

/// Objects and the named edges between them. An object may have several parents, and cycles are legal.
///
/// A path is a chain of edge names from the root, joined by '/', with '.' written as ".." and '/' as ".S" in each name.
/// A slot's path is `VARIABLE/.OPTIMIZER_SLOT/OPTIMIZER/NAME`. The root's is empty.
class ObjectGraph {
 public:
  /// The last step of an object's path.
  struct Origin {
    /// For a slot, its optimizer.
    NodeId parent = 0;
    /// A position in the parent's `children`, or in its `slots`.
    std::size_t edge = 0;
    bool is_slot = false;
  };

  /// Throws InvalidArgumentError if there is no root, or an edge leads to no node.
  explicit ObjectGraph(std::vector<ObjectNode> nodes);

  const std::vector<ObjectNode>& nodes() const { return nodes_; }

  /// The nodes that the root leads to, breadth-first, and then their slots. In a graph as saved this is 0, 1, 2...
  std::span<const NodeId> order() const { return order_; }

  /// How `order` first reaches a node. Nothing for the root, and for a node that it never reaches.
  const std::optional<Origin>& origin(NodeId node) const { return origins_.at(node); }

  /// The first path that reaches a node, which is a shortest one; empty if none does. The time is that of its length.
  std::string path(NodeId node) const;

  /// Where the edge `name` leads from `parent`.
  std::optional<NodeId> child(NodeId parent, std::string_view name) const;

  /// The slot `name` that `optimizer` keeps about `variable`.
  std::optional<NodeId> slot(NodeId optimizer, NodeId variable, std::string_view name) const;

  /// Where a path leads, be it the shortest or not.
  std::optional<NodeId> find(std::string_view path) const;

  /// Gives up the nodes, to be edited.
  std::vector<ObjectNode> release() && { return std::move(nodes_); }

 private:
  void find_origins();
  void sort_edges();
  std::optional<NodeId> follow(std::span<const std::string_view> escaped_names) const;

  std::vector<ObjectNode> nodes_;
  std::vector<NodeId> order_;
  std::vector<std::optional<Origin>> origins_;
  /// From `first_sorted_[node]` on: the positions of its children by name, then those of its slots by variable and
  /// name.
  std::vector<std::size_t> sorted_;
  std::vector<std::size_t> first_sorted_;
};

/// The graph that an object-based checkpoint stores; nothing for a name-based one.
/// Throws CorruptError if it is damaged, besides what Reader::read throws.
std::optional<ObjectGraph> read_object_graph(const Reader& reader);

/// The tensors of `reader` that store an attribute: the one named by its key, or else those whose names start with it.
std::span<const TensorInfo> tensors_of(const Reader& reader, const ObjectNode::Attribute& attribute);

}  // namespace tensorkeep::train
