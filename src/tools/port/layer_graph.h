#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "tools/port/model.h"

namespace tensorkeep::port {

/// Which layers feed which, with the steps between them left out. Two frameworks spell those steps very differently,
/// but agree on this. A node is a layer, or an input or an output, whose number is its step's after those of the
/// layers.
struct LayerGraph {
  explicit LayerGraph(const Model& model);

  /// How the value of one node reaches another.
  struct Link {
    /// One bit for each well-known operation on the way, such as a ReLU or being the second factor of a product.
    std::uint64_t operations = 0;
    /// Its places among the parts of a concatenation.
    std::set<std::size_t> places{};
  };
  using Links = std::map<std::size_t, Link>;

  bool is_layer(std::size_t node) const { return node < feeders.size(); }

  /// These three are by layer. No layer is linked to itself.
  std::vector<Links> feeders;
  std::vector<Links> consumers;
  /// The layers that feed each part of its input, which has several if it was concatenated.
  std::vector<std::vector<std::set<std::size_t>>> parts;
  /// By step, the layers that feed each pooling.
  std::map<std::size_t, std::set<std::size_t>> poolings;
};

}  // namespace tensorkeep::port
