#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/port/model.h"

/// Pairing starts from classes of layers that could be each other's, and splits them until each holds one of each side.
namespace tensorkeep::port {

struct LayerClass {
  std::vector<std::size_t> source{};
  std::vector<std::size_t> module{};
  /// Why its layers cannot be told apart, if that is more than a lack of evidence. A clause, as in Doubt.
  std::string conflict{};

  bool is_balanced() const { return source.size() == module.size(); }
  void join(const LayerClass& other) {
    source.insert(source.end(), other.source.begin(), other.source.end());
    module.insert(module.end(), other.module.begin(), other.module.end());
  }

  bool is_pair() const { return source.size() == 1 && module.size() == 1 && conflict.empty(); }
};

/// What one kind of evidence says about a layer, in words that both sides share.
using LayerMark = std::function<std::string(bool is_source, std::size_t layer)>;

/// The layers of `whole` that have equal marks.
std::vector<LayerClass> split_by_mark(const LayerClass& whole, const LayerMark& mark);

/// Its pairs, if the names of the layers give every one of them a partner; otherwise none. Names match if the words of
/// one end with those of the other. `exact` asks for the same last step instead.
std::vector<LayerClass> split_by_names(const LayerClass& whole, const Model& source, const Model& module, bool exact);

/// Splits layers by the last steps of their names, as the "fc1" and the "fc2" of several blocks. Returns `whole` alone
/// if that tells nothing.
std::vector<LayerClass> split_by_attributes(const LayerClass& whole, const Model& source, const Model& module);

}  // namespace tensorkeep::port
