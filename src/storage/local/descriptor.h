#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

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
  /// Opens with O_CLOEXEC. On failure, the object is false and errno is set.
  Descriptor(const std::string& path, int flags);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor() { close(); }

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }

  /// Returns false, with errno set, if the system reports a failure. The descriptor is gone either way.
  bool close();

 private:
  int number_;
};

}  // namespace tensorkeep
