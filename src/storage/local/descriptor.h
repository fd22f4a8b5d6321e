#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

#include "platform/process.h"
#include "tensorkeep/storage.h"

/// What the parts of the local storage share.
namespace tensorkeep {

/// Throws "`path`: cannot `action`: cause", as NotFoundError if the path is missing and otherwise as IoError.
[[noreturn]] void throw_system_error(const std::string& path, std::string_view action, int error_number = errno);

/// Repeats a system call that a signal interrupted.
template <typename Call>
auto retry_interrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) {
    result = call();
  }
  return result;
}

FileStatus to_file_status(const struct stat& status);

/// An open file descriptor, or -1.
class Descriptor {
 public:
  /// What `fork` does with it. A child that kept a save's descriptors would keep its lock alive after the saver has
  /// died, and its files on the disk after they were removed.
  enum class InChild { kKept, kClosed };

  /// Opens with O_CLOEXEC. On failure, the object is false and errno is set.
  Descriptor(const std::string& path, int flags, InChild in_child = InChild::kKept);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)), only_in_(other.only_in_) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor() { close(); }

  explicit operator bool() const { return number() >= 0; }
  int number() const { return only_in_ == 0 || only_in_ == process_id() ? number_ : -1; }

  /// Returns false, with errno set, if the system reports a failure. The descriptor is gone either way.
  bool close();

 private:
  int number_ = -1;
  /// The one process in which it is open, or 0 if children have it too.
  ProcessId only_in_ = 0;
};

}  // namespace tensorkeep
