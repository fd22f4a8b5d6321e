#pragma once

#include <vector>

#include "tensorkeep/object_graph.h"

namespace tensorkeep {

/// The attribute in which tensorkeep stores all of a `state_dict` but its tensors. Its full name is the object's kind.
constexpr std::string_view kStateJson = "STATE_DICT_JSON";

/// The list in which a Keras 3 optimizer holds the weights that it trains, in the order of its slots.
constexpr std::string_view kTrainedWeights = "_trainable_variables";

/// What an object is to training. Schedules and loss scales count as optimizers.
enum class ObjectKind { kModel, kOptimizer, kGenerator, kMetric, kIterator };

/// One for each node. A kind is taken from the file where it is recorded, and otherwise from what the object holds.
/// The root is always of the model.
std::vector<ObjectKind> find_object_kinds(const Reader& reader, const train::ObjectGraph& graph);

/// The graph without the edges that lead to training state, so that what the root still reaches is the model. An
/// optimizer that is the only way to some weights stays, with nothing but those.
train::ObjectGraph model_of(const train::ObjectGraph& graph, const std::vector<ObjectKind>& kinds);

}  // namespace tensorkeep
