#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "tools/common/description.h"

namespace tensorkeep {

/// The part of a checkpoint that ConvertOptions::from names, which is all of it by default.
struct ConvertScope {
  struct Member {
    std::size_t tensor = 0;
    /// What it is called within the scope. Empty if that is its readable name.
    std::string name{};
  };

  /// If the scope is an object of the graph, that object is the root here.
  Description tensors;
  /// In the order of the tensors. One that an object holds under two names, as tied weights are, occurs twice unless
  /// the graph is kept.
  std::vector<Member> members{};
  /// Whether the graph describes the scope, and whether that is only a part of the stored graph.
  bool has_graph = false;
  bool is_subgraph = false;
  /// Each member that has a moving average, and that average, which an optimizer outside the scope may keep.
  std::vector<std::pair<std::size_t, std::size_t>> averages{};
};

/// `from` is the path of an object, or else the start of some readable names up to a '/' or a '.'. Throws a
/// NotFoundError that suggests the nearest if it is neither.
ConvertScope find_scope(Description whole, std::string from, bool may_keep_graph);

}  // namespace tensorkeep
