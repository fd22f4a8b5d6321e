#pragma once

#include "tensorkeep/reader.h"
#include "tensorkeep/repair.h"

namespace tensorkeep {

/// Fills Problem::shared_with in the report on `reader`. A checkpoint that shares a damaged file is named only if it
/// uses the bytes that are damaged.
void add_sharers(Verification& report, const Reader& reader, const IoOptions& io);

}  // namespace tensorkeep
