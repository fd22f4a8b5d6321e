#pragma once

#include <span>
#include <string>

#include "engine/write/write_plan.h"
#include "tensorkeep/reader.h"

namespace tensorkeep {

/// Writes `plan` as a V2 checkpoint that also lists `blanks`, with their slices, as zeros. It stores only the largest
/// of them, and the entries of the others point at that. There must be at least one, and all must hold numbers.
/// It commits once, as a Writer does, and returns the prefix.
std::string write_with_blanks(WritePlan plan, std::span<const TensorInfo* const> blanks);

}  // namespace tensorkeep
