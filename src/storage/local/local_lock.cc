#include "storage/local/local_lock.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "storage/local/descriptor.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

/// O_NONBLOCK keeps a named pipe from blocking the open.
constexpr int kLockFileFlags = O_NOFOLLOW | O_NONBLOCK;

/// An `flock` lasts until every copy of its descriptor is closed.
constexpr auto kNotForChildren = Descriptor::InChild::kClosed;

/// Whoever may save to the folder must be able to take over a dead lock, and NFS locks only files open for writing.
constexpr mode_t kLockFileMode = 0666;

class LocalLock : public StorageLock {
 public:
  LocalLock(std::string path, Descriptor descriptor) : path_(std::move(path)), descriptor_(std::move(descriptor)) {}

  // The name goes first, while the lock is still held, so that nobody can lock a file that is about to vanish. In a
  // forked child the descriptor is closed, and the lock is the parent's to end.
  ~LocalLock() override {
    if (descriptor_) {
      unlink(path_.c_str());
    }
  }

 private:
  std::string path_;
  Descriptor descriptor_;
};

bool try_flock(const Descriptor& file, int kind) {
  return retry_interrupted([&] { return flock(file.number(), kind | LOCK_NB); }) == 0;
}

/// Null if the name is taken, or if the file system cannot make a file before its name.
std::unique_ptr<StorageLock> create_locked([[maybe_unused]] const std::string& path) {
#if defined(O_TMPFILE)
  Descriptor file(join_path(folder_of(path), "."), O_RDWR | O_TMPFILE, kNotForChildren);
  if (!file || !try_flock(file, LOCK_EX) || fchmod(file.number(), kLockFileMode) != 0 ||
      linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", file.number()).c_str(), AT_FDCWD, path.c_str(),
             AT_SYMLINK_FOLLOW) != 0) {
    return nullptr;
  }
  return std::make_unique<LocalLock>(path, std::move(file));
#else
  return nullptr;
#endif
}

Descriptor open_lock_file(const std::string& path) {
  if (Descriptor file(path, O_RDWR | O_CREAT | kLockFileFlags, kNotForChildren); file) {
    fchmod(file.number(), kLockFileMode);  // Only its owner can, which is enough.
    return file;
  }
  const int refusal = errno;
  // It may be another user's.
  if (refusal == EACCES) {
    if (Descriptor file(path, O_RDONLY | kLockFileFlags, kNotForChildren); file) {
      return file;
    }
  }
  throw_system_error(path, "create", refusal);
}

/// Returns false if another holds the lock. It waits for those who only look.
bool lock_exclusively(const Descriptor& file, const std::string& path) {
  constexpr int kMostLooks = 5000;
  for (int look = 0; !try_flock(file, LOCK_EX); ++look) {
    // Some network file systems are mounted without locks. Saving must still work there.
    if (errno == ENOLCK || errno == ENOSYS || errno == ENOTSUP) {
      break;
    }
    if (errno != EWOULDBLOCK) {
      throw_system_error(path, "lock");
    }
    if (look == kMostLooks || !try_flock(file, LOCK_SH)) {
      return false;
    }
    try_flock(file, LOCK_UN);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

bool still_has_name(const Descriptor& file, const std::string& path) {
  struct stat held {};
  if (fstat(file.number(), &held) != 0) {
    throw_system_error(path, "lock");
  }
  const std::optional<FileStatus> named = local_storage()->status(path);
  return named && named->version == to_file_status(held).version;
}

}  // namespace

std::unique_ptr<StorageLock> try_local_lock(const std::string& path) {
  for (;;) {
    if (std::unique_ptr<StorageLock> lock = create_locked(path)) {
      return lock;
    }
    Descriptor file = open_lock_file(path);
    if (!lock_exclusively(file, path)) {
      return nullptr;
    }
    // The last holder may have removed the file between our open and our lock.
    if (still_has_name(file, path)) {
      return std::make_unique<LocalLock>(path, std::move(file));
    }
  }
}

bool is_locally_locked(const std::string& path) {
  const Descriptor file(path, O_RDONLY | kLockFileFlags, kNotForChildren);
  // A file system without locks cannot tell, so there the holder counts as alive.
  return file ? !try_flock(file, LOCK_SH) : errno != ENOENT && errno != ENOTDIR;
}

}  // namespace tensorkeep
