#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "codec/table.h"

namespace tensorkeep::format {

/// What makes a table of a file that has lost its end: its first `kept` bytes, followed by `tail`.
struct RecoveredTable {
  std::uint64_t kept = 0;
  std::string tail;
};

/// Finds the whole blocks of a table by walking its entries from the front, and indexes them anew. Nothing if there is
/// none; compressed blocks cannot be walked. No checksum is looked at: that is left to whoever reads a block.
std::optional<RecoveredTable> recover_table(std::uint64_t file_size, const RangeReader& read);

}  // namespace tensorkeep::format
