#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tools/common/description.h"
#include "tools/port/model.h"

namespace tensorkeep::port {

/// The variables that one object of the source holds itself.
struct WeightGroup {
  /// What their own names start with, such as "encoder/lstm/lstm_cell".
  std::string scope;
  /// Its path through the objects of a checkpoint, or the key of its group in HDF5; empty if there is neither.
  std::string route{};
  /// With the last step of each one's name, in stored order.
  std::vector<std::pair<std::string, Weight>> variables{};
  /// As in Layer.
  std::vector<std::string> holders{};
  std::vector<std::int64_t> position{};
};

/// All tensors that are weights, in the order in which the source lists them.
std::vector<WeightGroup> find_weight_groups(const Description& tensors);

}  // namespace tensorkeep::port
