#pragma once

#include <vector>

#include "tools/port/layer_classes.h"
#include "tools/port/layer_graph.h"

namespace tensorkeep::port {

/// Splits `classes` by their layers' places in the flow of data, which both models must have.
///
/// First come the links between layers alone. Layers that these leave tied are told apart by the finer things that both
/// sides are seen to have: places in a concatenation, operations on the way, inputs and outputs, and settings. Evidence
/// that another kind contradicts settles nothing. Then come equal names. What is still tied is paired only if the
/// source computes the same whichever way round it goes.
///
/// Last, each pair must be fed by the same pairs. If it is not, it has a conflict, unless it was a pair from the start.
std::vector<LayerClass> pair_by_flow(std::vector<LayerClass> classes, const Model& source, const Model& module,
                                     Findings& findings);

}  // namespace tensorkeep::port
