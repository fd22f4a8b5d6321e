#pragma once

#include "tools/port/model.h"

namespace tensorkeep::port {

/// Adds a difference for each setting that both sides have for a pair of layers, or for the pooling after them, and
/// that would change the output. Padding counts together with any that a step of its own adds or crops next to it.
void compare_settings(const Model& source, const Model& module, const Matching& matching, Findings& findings);

}  // namespace tensorkeep::port
