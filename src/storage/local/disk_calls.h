#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>

#include "storage/local/descriptor.h"

/// The calls on files that differ between Linux and macOS. Those that return false have set errno.
namespace tensorkeep {

/// macOS refuses to read or write 2 GiB in one call.
constexpr std::size_t kLargestSystemTransfer = std::size_t{1} << 30U;

/// Waits until a file or a folder is on the disk itself, past the disk's own cache.
bool sync_to_disk(const Descriptor& file);

/// Sets blocks aside for a new file of `size` bytes. Not every file system can.
bool reserve_blocks(const Descriptor& file, std::uint64_t size);

/// Asks the system to start on all that is dirty in the first `size` bytes. It is only a hint, and does not wait.
void start_writeback(const Descriptor& file, std::uint64_t size);

timespec modification_time(const struct stat& status);

}  // namespace tensorkeep
