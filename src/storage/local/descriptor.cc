#include "storage/local/descriptor.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <system_error>

#include "tensorkeep/error.h"

namespace tensorkeep {

void throw_system_error(const std::string& path, std::string_view action, int error_number) {
  const std::string message =
      fmt::format("{}: cannot {}: {}", path, action, std::generic_category().message(error_number));
  if (error_number == ENOENT) {
    throw NotFoundError(message);
  }
  throw IoError(message, error_number);
}

FileStatus to_file_status(const struct stat& status) {
  // The change time is left out of the version, since making or removing a link changes it.
  return {.is_folder = S_ISDIR(status.st_mode),
          .size = static_cast<std::uint64_t>(status.st_size),
          .modified = static_cast<double>(status.st_mtim.tv_sec) + 1e-9 * static_cast<double>(status.st_mtim.tv_nsec),
          .version = fmt::format("{}:{}:{}:{}.{}", status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec,
                                 status.st_mtim.tv_nsec)};
}

Descriptor::Descriptor(const std::string& path, int flags)
    : number_(retry_interrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); })) {}

bool Descriptor::close() {
  // Linux releases the descriptor even when it reports EINTR, so the call must not be repeated.
  return number_ < 0 || ::close(std::exchange(number_, -1)) == 0 || errno == EINTR;
}

}  // namespace tensorkeep
