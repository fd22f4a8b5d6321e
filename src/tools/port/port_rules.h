#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/port/hand_pairs.h"
#include "tools/port/module_trace.h"
#include "tools/port/reordering.h"

namespace tensorkeep::port {

struct PortRules {
  /// A rules file that turns the source's weights into the module's `state_dict`, and back.
  std::string text{};
  /// The tensors of the module that it fills.
  std::vector<Weight> filled{};
};

/// Writes how the weights of each pair of layers become the module's. A weight that has no place, and a place that has
/// no weight, are doubts. `is_zero` tells whether a tensor of the source is all zeros, and so needs no place.
PortRules write_port_rules(const Model& source, const TracedModule& module, const Matching& matching,
                           const std::vector<Reordering>& reorderings,
                           const std::vector<HandChoices::Transfer>& transfers,
                           const std::function<bool(const Weight&)>& is_zero, Findings& findings);

}  // namespace tensorkeep::port
