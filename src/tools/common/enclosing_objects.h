#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/common/description.h"

/// Finding the object of a checkpoint that some names are relative to, as those of an export are.
namespace tensorkeep {

/// The paths of the objects within `outer` under which the most of `inner` are found, each with a closing slash. There
/// are none unless that is more than half of them.
std::vector<std::string> find_enclosing_objects(std::span<const std::string> outer, std::span<const std::string> inner);

/// Says that the weights fit the first two of `objects` equally well.
std::string fits_several(std::span<const std::string> objects, const Description& checkpoint);

/// For each of `names`, the tensor of `checkpoint` that answers to it. If none does, the names may all be those within
/// one of its objects, as a PyTorch module's are. Throws MismatchError if they fit several objects equally well.
std::vector<std::optional<std::size_t>> find_by_names(std::span<const std::string> names,
                                                      const Description& checkpoint);

}  // namespace tensorkeep
