#pragma once

#include "tensorkeep/reader.h"
#include "tensorkeep/repair.h"

namespace tensorkeep {

/// Fills Problem::readable_names, and adds those names to the descriptions. `reader` is null if nothing could be
/// opened.
void add_readable_names(Verification& report, const Reader* reader);

}  // namespace tensorkeep
