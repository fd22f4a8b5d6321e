#pragma once

#include "tools/port/hand_pairs.h"
#include "tools/port/model.h"

namespace tensorkeep::port {

/// Pairs the layers that are not set aside, and adds a doubt for each one that is left without a partner. Where the
/// source has no config, it also settles which of its convolutions are depthwise.
Matching match_layers(Model& source, const Model& module, const HandChoices& choices, Findings& findings);

}  // namespace tensorkeep::port
