#pragma once

#include <set>
#include <vector>

#include "tools/common/description.h"
#include "tools/port/model.h"

namespace tensorkeep::port {

/// Keras has single layers for what a module may build from several. These say which of them to take apart.
struct Grain {
  /// An attention becomes its four dense layers.
  bool splits_attention = false;
  /// The directions of a recurrent layer become a layer each.
  bool splits_directions = false;
  /// Variables of an unknown class become bare tensors if all have one of these shapes.
  std::set<Shape> bare_shapes{};
};

/// The weights of a source as layers, in the order in which it lists them. Their kinds follow from the names and the
/// shapes of their variables. A separable convolution gives two layers, and a stack of cells one for each.
std::vector<Layer> find_stored_layers(const Description& tensors, const Grain& grain);

/// Whether the source shows that `a` comes before `b` in an order in which data flows.
bool precedes(const Layer& a, const Layer& b);

}  // namespace tensorkeep::port
