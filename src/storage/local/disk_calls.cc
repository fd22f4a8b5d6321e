#include "storage/local/disk_calls.h"

#include <fcntl.h>
#include <unistd.h>

namespace tensorkeep {

#if defined(__APPLE__)

bool sync_to_disk(const Descriptor& file) {
  // Here fsync stops at the disk's cache. It is still the best that a file system without F_FULLFSYNC offers.
  if (retry_interrupted([&] { return fcntl(file.number(), F_FULLFSYNC); }) == 0) {
    return true;
  }
  const bool is_unsupported = errno == ENOTSUP || errno == ENOTTY || errno == EINVAL;
  return is_unsupported && retry_interrupted([&] { return fsync(file.number()); }) == 0;
}

bool reserve_blocks(const Descriptor& file, std::uint64_t size) {
  fstore_t request = {.fst_flags = F_ALLOCATEALL,
                      .fst_posmode = F_PEOFPOSMODE,
                      .fst_offset = 0,
                      .fst_length = static_cast<off_t>(size),
                      .fst_bytesalloc = 0};
  return retry_interrupted([&] { return fcntl(file.number(), F_PREALLOCATE, &request); }) == 0;
}

void start_writeback(const Descriptor& /*file*/, std::uint64_t /*size*/) {}

timespec modification_time(const struct stat& status) { return status.st_mtimespec; }

#else

bool sync_to_disk(const Descriptor& file) {
  return retry_interrupted([&] { return fsync(file.number()); }) == 0;
}

bool reserve_blocks(const Descriptor& file, std::uint64_t size) {
  return retry_interrupted([&] { return fallocate(file.number(), 0, 0, static_cast<off_t>(size)); }) == 0;
}

void start_writeback(const Descriptor& file, std::uint64_t size) {
  sync_file_range(file.number(), 0, static_cast<off_t>(size), SYNC_FILE_RANGE_WRITE);
}

timespec modification_time(const struct stat& status) { return status.st_mtim; }

#endif

}  // namespace tensorkeep
