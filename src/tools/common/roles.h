#pragma once

#include <cstddef>
#include <map>
#include <string_view>
#include <vector>

#include "tensorkeep/object_graph.h"
#include "tensorkeep/reader.h"

/// What each tensor of a checkpoint is for, judged by the conventions of TensorFlow and Keras. In doubt, it is a
/// weight.
namespace tensorkeep {

enum class Role {
  /// What the model needs in order to run, the statistics of batch normalisation included.
  kWeights,
  /// Slots, counters and settings that only training needs.
  kOptimizer,
  /// A running average of a weight.
  kMovingAverage,
  /// Bookkeeping: the object graph, `global_step` and `save_counter`.
  kOther,
};

/// "weights", "optimizer", "moving averages" or "other".
std::string_view role_name(Role role);

/// Tensors are given by their position in Reader::tensors.
struct Roles {
  std::vector<Role> of_tensor;
  /// For each moving average whose weight is in the checkpoint, that weight.
  std::map<std::size_t, std::size_t> weight_of_average;
};

/// Goes by the object graph if there is one, and otherwise by names. Throws what read_object_graph does.
Roles find_roles(const Reader& reader);

Roles find_roles_by_name(const Reader& reader);
Roles find_roles_in_graph(const Reader& reader, const train::ObjectGraph& graph);

/// The graph's nodes without the edges that lead to an optimizer. What the root still reaches is the model.
std::vector<train::ObjectNode> without_optimizer_edges(const train::ObjectGraph& graph);

}  // namespace tensorkeep
