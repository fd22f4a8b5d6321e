#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/object_graph.h"

namespace tensorkeep {

/// Where one tensor of an object checkpoint hangs in its graph.
struct ObjectPlace {
  train::NodeId node = 0;
  /// A position in the node's `attributes`.
  std::size_t attribute = 0;
  /// Whether the root leads to it without passing an optimizer.
  bool in_model = false;
  bool is_slot = false;
  /// Of the node: through the model if there is such a path, be it longer than one through an optimizer.
  std::string node_path{};
  /// What tells it from other tensors of its node, such as "table-keys". Empty for the value of a variable.
  std::string tail{};
  /// The variable's own name if that is unique and includes its layer, and otherwise `path()`.
  std::string readable{};

  /// The node's path and the tail.
  std::string path() const;

  /// Whether it is the JSON that describes a Keras object, which an export leaves out as it does the graph.
  bool is_configuration() const { return tail == "OBJECT_CONFIG_JSON"; }
};

/// One for each of `reader.tensors()`; nothing for a tensor that the graph does not lead to.
std::vector<std::optional<ObjectPlace>> find_object_places(const Reader& reader, const train::ObjectGraph& graph);

}  // namespace tensorkeep
