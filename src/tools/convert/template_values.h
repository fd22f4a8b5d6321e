#pragma once

#include <cstddef>
#include <vector>

#include "tools/convert/convert_plan.h"

namespace tensorkeep {

/// For each tensor of `like`, the output of `source` that supplies its value, or null where its own is to stay.
/// An output that was given a name goes by that, and any other by the identity of its tensor. Outputs with no place are
/// added to `source.left_out`.
///
/// Weights that are left on either side are named in a warning, or with ConvertOptions::strict refused. Throws
/// MismatchError if the pairing is in doubt, nothing pairs, or a value does not have the shape of its place.
std::vector<const ConvertOutput*> find_template_values(const ConvertOptions& options, ConvertPlan& source,
                                                       const Description& like);

}  // namespace tensorkeep
