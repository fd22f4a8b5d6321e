#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/port/model.h"

namespace tensorkeep::port {

/// One entry of `pairs`. Each name is that of a layer, of a scope that holds layers, or of a tensor, and either may be
/// the source's. A tensor's name in `second` may be followed by the steps of a rule. With no `second`, what `first`
/// names is set aside.
struct HandPair {
  std::string first;
  std::optional<std::string> second{};
};

/// What the user has settled.
struct HandChoices {
  /// One tensor of the source that becomes one of the module.
  struct Transfer {
    Weight source;
    Weight module;
    /// As in a rules file, each after a '|'.
    std::string steps{};
  };

  /// By layer, the name in the module under which it is to be paired; empty if it is free.
  std::vector<std::string> source_scopes{};
  std::vector<std::string> module_scopes{};
  std::vector<Transfer> transfers{};
};

/// Sets aside the layers that `pairs` take out of the pairing. The other weights of a layer that has a transfer become
/// layers of their own. Throws an InvalidArgumentError for a name that neither side has.
HandChoices apply_hand_pairs(std::span<const HandPair> pairs, Model& source, Model& module);

}  // namespace tensorkeep::port
