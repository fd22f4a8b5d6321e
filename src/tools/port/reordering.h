#pragma once

#include <cstdint>
#include <vector>

#include "tools/port/model.h"

namespace tensorkeep::port {

/// For each feature of a layer of the module, its number in the source's layer. Empty if the numbers are the same.
using Permutation = std::vector<std::int64_t>;

struct Reordering {
  Permutation inputs{};
  Permutation outputs{};
};

/// One for each layer of the source. An order that cannot be told is a doubt; if the user has paired the layer, it is
/// an assumption.
std::vector<Reordering> plan_reorderings(const Model& source, const Model& module, const Matching& matching,
                                         Findings& findings);

}  // namespace tensorkeep::port
