#pragma once

#include <vector>

#include "tools/port/model.h"

namespace tensorkeep::port {

/// Whether the source computes the same if any one of `layers` changes places with any other, together with the
/// branches that they are on, as for two like branches that are added. A layer only changes places with one that has
/// the same number in `colours`.
bool are_interchangeable(const Model& source, const std::vector<std::size_t>& layers,
                         const std::vector<std::size_t>& colours);

}  // namespace tensorkeep::port
