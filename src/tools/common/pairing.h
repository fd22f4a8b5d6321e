#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tools/common/description.h"

namespace tensorkeep {

/// Which tensor of one checkpoint is which of another. Tensors are given by their position in Reader::tensors.
///
/// Between two object graphs there are two kinds of evidence: the route through the model, which is what TensorFlow
/// restores by, and the variable's own name. Each can mislead. Inserting a layer shifts the routes, and building a
/// model twice in one process shifts the numbers in its names. Where the two contradict each other, the one that
/// accounts for all weights wins, and if both or neither do, the tensors are in doubt. A slot follows its weight. A
/// tensor outside any graph pairs with whatever answers to its name. Second copies of weights are never paired.
struct Pairing {
  struct Doubt {
    /// The tensors concerned, in the first checkpoint and in the second.
    std::vector<std::size_t> in_a;
    std::vector<std::size_t> in_b;
    std::string reason;
  };

  /// For each tensor, its counterpart on the other side. Two can have the same one, if they are the two names under
  /// which an export holds tied weights.
  std::vector<std::optional<std::size_t>> b_of_a;
  std::vector<std::optional<std::size_t>> a_of_b;
  std::vector<Doubt> doubts;
};

/// Only the tensors of `a` for which `takes_part` is true are paired; null stands for all.
Pairing pair_tensors(const Description& a, const Description& b,
                     const std::function<bool(std::size_t)>& takes_part = nullptr);

/// Throws a MismatchError that gives the reasons, if `filter` keeps any tensor that is in doubt.
void refuse_doubts(const Pairing& pairing, const Description& a, const Description& b, const NameFilter& filter);

}  // namespace tensorkeep
