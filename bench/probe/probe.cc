// The machine's limit: the bytes of one file read or written by plain system calls, with a CRC of each and nothing
// else. It shares no code with tensorkeep. Each function returns whether all its calls succeeded.

#include <fcntl.h>
#include <isa-l/crc.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <thread>
#include <vector>

#ifdef TENSORKEEP_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

namespace {

constexpr std::size_t kStripeBytes = std::size_t{16} << 20U;

/// Runs `step(offset, length)` over `size` bytes in blocks, each thread taking one stripe at a time.
template <typename Step>
bool for_each_block(std::size_t size, std::size_t block, int threads, const Step& step) {
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> succeeded = true;
  const auto work = [&] {
    for (std::size_t stripe = 0; (stripe = next.fetch_add(kStripeBytes)) < size;) {
      for (std::size_t offset = stripe; offset < std::min(size, stripe + kStripeBytes); offset += block) {
        if (!step(offset, std::min(block, size - offset))) {
          succeeded = false;
        }
      }
    }
  };
  {
    std::vector<std::jthread> pool;
    pool.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) {
      pool.emplace_back(work);
    }
  }
  return succeeded;
}

bool checksum(unsigned char* bytes, std::size_t size) {
  crc32_iscsi(bytes, static_cast<int>(size), 0);
  return true;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// `memory` is untouched and page-aligned, and `size` is a whole number of pages.
bool probe_read(const char* path, unsigned char* memory, std::size_t size, std::size_t block, int threads,
                bool direct) {
  madvise(memory, size, MADV_HUGEPAGE);
  const int file = open(path, O_RDONLY | (direct ? O_DIRECT : 0));
  const bool succeeded = for_each_block(size, block, threads, [&](std::size_t offset, std::size_t length) {
    return pread(file, memory + offset, length, static_cast<off_t>(offset)) == static_cast<ssize_t>(length) &&
           checksum(memory + offset, length);
  });
  return close(file) == 0 && succeeded;
}

bool probe_write(const char* path, unsigned char* memory, std::size_t size, std::size_t block, int threads, bool direct,
                 bool synced) {
  const int file = open(path, O_WRONLY | O_CREAT | O_EXCL | (direct ? O_DIRECT : 0), 0600);
  const auto write_block = [&](std::size_t offset, std::size_t length) {
    const auto at = static_cast<off_t>(offset);
    return checksum(memory + offset, length) &&
           pwrite(file, memory + offset, length, at) == static_cast<ssize_t>(length) &&
           (!synced || direct || sync_file_range(file, at, static_cast<off_t>(length), SYNC_FILE_RANGE_WRITE) == 0);
  };
  const bool succeeded = fallocate(file, 0, 0, static_cast<off_t>(size)) == 0 &&
                         for_each_block(size, block, threads, write_block) && (!synced || fsync(file) == 0);
  return close(file) == 0 && succeeded;
}

/// No file: only the CRC and the XXH3-128 of each block.
bool probe_hash(unsigned char* memory, std::size_t size, std::size_t block, int threads) {
  return for_each_block(size, block, threads, [&](std::size_t offset, std::size_t length) {
    return checksum(memory + offset, length) && XXH3_128bits(memory + offset, length).low64 != 0;
  });
}

/// `memory` is a fresh mapping of the file.
bool probe_touch(unsigned char* memory, std::size_t size, std::size_t block, int threads, bool populate) {
  return for_each_block(size, block, threads, [&](std::size_t offset, std::size_t length) {
    return (!populate || madvise(memory + offset, length, MADV_POPULATE_READ) == 0) &&
           checksum(memory + offset, length);
  });
}
}
#pragma GCC visibility pop
