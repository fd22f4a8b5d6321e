#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorkeep/options.h"
#include "tensorkeep/tensor.h"
#include "tools/port/hand_pairs.h"
#include "tools/port/model.h"

/// Porting the weights of a Keras model to a PyTorch module. docs/porting.md says what it promises.
///
/// Both sides are described as a Model. Their layers are matched, the orders of their features and their settings are
/// compared, and the result is written as a rules file. The values are then made by that very file, so that a port and
/// its repetition by `convert` cannot differ.
namespace tensorkeep::port {

struct Port {
  Findings findings{};
  /// Each layer of the source that has a partner, and that partner.
  std::vector<std::pair<std::string, std::string>> pairs{};
  /// These two are empty if there are doubts. The values have the module's names and shapes, and the source's dtypes.
  std::string rules{};
  std::vector<std::pair<std::string, Tensor>> values{};
};

/// `module_trace` is as parse_module_trace takes it. Throws UnsupportedError for a model of more than 10,000 layers,
/// MismatchError if the steps of a pair do not give the module's shape, and what Reader and apply_hand_pairs throw.
Port port_weights(std::string_view source_path, std::string_view module_trace, std::span<const HandPair> pairs,
                  const IoOptions& io);

}  // namespace tensorkeep::port
