#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "tools/port/model.h"

namespace tensorkeep::port {

/// For the entry of each layer in a model's config, the stored layers that it holds, in their order. A stored layer
/// that fits no entry, or several, is left out.
using Placement = std::map<const nlohmann::json*, std::vector<std::size_t>>;

Placement place_layers(const nlohmann::json& model, const std::vector<Layer>& layers);

}  // namespace tensorkeep::port
