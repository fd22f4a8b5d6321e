#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tools/port/model.h"

namespace tensorkeep::port {

/// A PyTorch module, as one forward pass showed it.
struct TracedModule {
  /// Every parameter is a weight of exactly one layer. Buffers that no known layer uses are layers that are set aside.
  Model model;
  /// For a tensor that the `state_dict` has under several names, the others by the first.
  std::map<std::string, std::vector<std::string>> tied_names{};
};

/// From the JSON that python/tensorkeep/_port/_trace.py writes.
TracedModule parse_module_trace(std::string_view json);

}  // namespace tensorkeep::port
