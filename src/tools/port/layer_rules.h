#pragma once

#include <set>
#include <string>
#include <vector>

#include "tools/port/reordering.h"

namespace tensorkeep::port {

/// The lines of a rules file for one pair of layers.
struct LayerRules {
  std::string text{};
  /// The names of the weights of the source that they use, and of those of the module that they fill.
  std::set<std::string> used{};
  std::set<std::string> filled{};
};

/// How Keras and PyTorch lay out each kind of layer. `folded_bias`, unless null, is the bias of the layer before a
/// batch norm, for which the module has no place. Throws a MismatchError that says why no layout fits.
LayerRules layer_rules(const Layer& stored, const Layer& live, const Reordering& reordering, const Weight* folded_bias);

}  // namespace tensorkeep::port
