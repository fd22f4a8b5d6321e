#pragma once

#include <optional>
#include <span>
#include <string>

#include "tensorkeep/reader.h"

namespace tensorkeep {

/// The bytes of an object graph that leads to each variable among `tensors` along the path that its key spells; nothing
/// if there is none. A key holds only the shortest path, and not the variable's own name.
std::optional<std::string> rebuild_object_graph(std::span<const TensorInfo* const> tensors);

}  // namespace tensorkeep
