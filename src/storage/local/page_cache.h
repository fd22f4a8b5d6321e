#pragma once

#include <cstdint>

#include "tensorkeep/storage.h"

/// For reads that miss the page cache. Neither call affects what a read returns.
namespace tensorkeep {

/// A count that grows whenever this process reads from a disk.
long blocks_read_from_disk();

/// Has the system fetch a run of `file`, and up to 4 MiB around it, in requests and pages of 2 MiB. They cost less than
/// its usual read-ahead, and unlike direct I/O they leave the file cached for the next reader.
void read_ahead(const ReadableFile& file, std::uint64_t offset, std::uint64_t size);

}  // namespace tensorkeep
