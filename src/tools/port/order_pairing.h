#pragma once

#include <vector>

#include "tools/port/layer_classes.h"

namespace tensorkeep::port {

/// Splits `classes` where the source does not say how data flows.
///
/// Order settles a layer if the source lists it in an order in which data flows, and if in the module every other layer
/// of its class runs before it or depends on it. Layers on parallel branches are never settled so. Names settle a class
/// if they give each of its layers a partner, and otherwise their last steps may split it for order to settle the
/// parts. Where order and names disagree, the class has a conflict.
std::vector<LayerClass> pair_by_order(const std::vector<LayerClass>& classes, const Model& source, const Model& module);

}  // namespace tensorkeep::port
