#pragma once

#include <string>

#include "tools/port/reordering.h"

namespace tensorkeep::port {

/// The steps of a rule that change one tensor's layout, and those that undo them. A step that would change nothing is
/// left out. Both texts are empty or start with " | ".
class LayoutSteps {
 public:
  explicit LayoutSteps(Shape shape) : shape_(std::move(shape)) {}

  LayoutSteps& reshape(const Shape& shape);
  LayoutSteps& permute(const std::vector<std::size_t>& axes);
  LayoutSteps& transpose() { return permute({1, 0}); }
  /// Cuts `axis` into as many blocks as `blocks` has entries, unless it has none, and puts them in that order.
  LayoutSteps& reorder(std::size_t axis, const Permutation& blocks);
  /// Like `reorder` with a block for each index, but as a reshape and a permute where these can do it.
  /// Throws MismatchError if `features` has another length than the axis.
  LayoutSteps& renumber(std::size_t axis, const Permutation& features);

  const std::string& forward() const { return forward_; }
  const std::string& backward() const { return backward_; }

 private:
  void add(const std::string& forward, const std::string& backward);

  Shape shape_;
  std::string forward_;
  std::string backward_;
};

}  // namespace tensorkeep::port
