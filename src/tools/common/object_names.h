#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/object_graph.h"
#include "tools/common/object_kinds.h"
#include "tools/common/roles.h"

namespace tensorkeep {

/// Where one tensor of an object checkpoint hangs in its graph. Paths are escaped, as in keys.
struct ObjectPlace {
  train::NodeId node = 0;
  /// A position in the node's `attributes`.
  std::size_t attribute = 0;
  /// Whether the root leads to it without passing training state.
  bool in_model = false;
  /// Whether the graph records it as a slot.
  bool is_slot = false;
  /// Of the node: through the model if there is such a path, be it longer than one through an optimizer.
  std::string node_path{};
  /// What tells it from other tensors of its node, such as "table-keys". Empty for the value of a variable.
  std::string tail{};
  /// The variable's own name, which need be neither given nor unique.
  std::string own_name{};
  /// The paths along any further edges from the same parent, as a PyTorch module has to weights that are tied.
  std::vector<std::string> tied_paths{};

  /// Its path through the objects that own it. It avoids Keras' flat lists of variables, where a position changes when
  /// a layer is frozen, and `is_listed` tells if there is no way around them.
  std::string route{};
  bool is_listed = false;
  /// For what an optimizer keeps: the route to the optimizer, and what the tensor is to it. That is the kind of slot if
  /// its weight is known, and otherwise the rest of its route.
  std::string optimizer{};
  std::string part{};

  /// The node's path and the tail.
  std::string path() const;
};

/// A checkpoint's object graph, and what follows from it.
struct StoredObjects {
  /// Throws UnsupportedError if the paths together are more than an index may hold.
  StoredObjects(const Reader& reader, train::ObjectGraph stored);

  train::ObjectGraph graph;
  std::vector<ObjectKind> kinds;
  /// The same nodes, as model_of leaves them.
  train::ObjectGraph model;
  /// One for each tensor; nothing for one that the graph does not lead to.
  std::vector<std::optional<ObjectPlace>> places;
};

/// One for each tensor. It also sets ObjectPlace::part for the slots whose weight it finds.
std::vector<Purpose> find_purposes_in_graph(const Reader& reader, StoredObjects& objects);

/// Whether an edge of this name leads to where Keras lists once more what its layers hold.
bool is_keras_list(std::string_view edge);

/// A path as its program spelled it: "model/0..weight" gives "model/0.weight".
std::string unescaped_path(std::string_view path);

}  // namespace tensorkeep
