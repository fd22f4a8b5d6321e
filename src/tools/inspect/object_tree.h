#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "tensorkeep/options.h"

namespace tensorkeep {

struct TreeOptions {
  IoOptions io{};
  /// The path of the object to start at.
  std::string from{};
  /// How many levels to go down; 0 for all.
  int depth = 0;
  /// Also show objects that lead to no value.
  bool all = false;
};

/// Draws the objects of the checkpoint at `path`, in lines that are safe to print. Throws NotFoundError if it has none.
void draw_object_tree(std::string_view path, const TreeOptions& options,
                      const std::function<void(std::string_view line)>& print_line);

}  // namespace tensorkeep
