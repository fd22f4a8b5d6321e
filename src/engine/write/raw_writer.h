#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codec/checksums.h"
#include "core/parallel.h"
#include "engine/write/write_plan.h"

namespace tensorkeep {

/// An item of a numeric dtype, and the place in a file for its bare row-major bytes.
struct RawWrite {
  const WriteItem* item = nullptr;
  std::uint64_t offset = 0;
};

/// The transfer engine for writing: it splits large items, joins small neighbours, and checksums a copy of each chunk
/// while it is in cache. Returns the checksums of each write, with those of the chunks for a large piece.
///
/// The writes must rise in offset, and the gaps between them are filled with zeros. With `in_order`, the file gets its
/// bytes front to back, one call at a time. With a null `file`, only the checksums are computed. With
/// `with_fingerprints`, the same pass gives each piece its Fingerprint.
std::vector<format::Checksums> write_raw(WritableFile* file, std::span<const RawWrite> writes, bool in_order,
                                         int threads, Progress& progress, bool with_fingerprints = false);

/// The checksums and fingerprints that write_raw would give, from the items' own memory where they have any. `progress`
/// can cancel it, but does not move.
std::vector<format::Checksums> fingerprint_raw(std::span<const WriteItem* const> items, int threads,
                                               Progress& progress);

}  // namespace tensorkeep
