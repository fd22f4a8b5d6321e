#include "storage/local/descriptor.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <pthread.h>
#include <unistd.h>

#include <optional>
#include <set>
#include <system_error>

#include "platform/fork.h"
#include "storage/local/disk_calls.h"
#include "storage/local/read_descriptor.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

struct ClosedInChild {
  Mutex mutex;
  std::set<int> numbers;
};

ClosedInChild& closed_in_child() {
  return process_wide([] { return ClosedInChild(); });
}

[[gnu::constructor]] void close_descriptors_in_children() {
  pthread_atfork(nullptr, nullptr, [] {
    for (const int number : std::exchange(closed_in_child().numbers, {})) {
      close(number);
    }
  });
}

int open_descriptor(const std::string& path, int flags) {
  for (;;) {
    const int number = retry_interrupted([&] { return open(path.c_str(), flags | O_CLOEXEC, 0666); });
    if (number >= 0 || !free_descriptors_after(errno)) {
      return number;
    }
  }
}

}  // namespace

void throw_system_error(const std::string& path, std::string_view action, int error_number) {
  const std::string message =
      fmt::format("{}: cannot {}: {}", path, action, std::generic_category().message(error_number));
  if (error_number == ENOENT) {
    throw NotFoundError(message);
  }
  throw IoError(message, error_number);
}

FileStatus to_file_status(const struct stat& status) {
  const timespec modified = modification_time(status);
  // The change time is left out of the version, since making or removing a link changes it.
  return {.is_folder = S_ISDIR(status.st_mode),
          .size = static_cast<std::uint64_t>(status.st_size),
          .modified = static_cast<double>(modified.tv_sec) + 1e-9 * static_cast<double>(modified.tv_nsec),
          .version = fmt::format("{}:{}:{}:{}.{}", status.st_dev, status.st_ino, status.st_size, modified.tv_sec,
                                 modified.tv_nsec),
          .is_linked = status.st_nlink > 1};
}

Descriptor::Descriptor(const std::string& path, int flags, InChild in_child) {
  if (in_child == InChild::kKept) {
    number_ = open_descriptor(path, flags);
    return;
  }
  ClosedInChild& closed = closed_in_child();
  // No child may come between the opening and the entry in the list.
  const ForkDelay delay;
  number_ = open_descriptor(path, flags);
  if (number_ >= 0) {
    only_in_ = process_id();
    const std::lock_guard lock(closed.mutex);
    closed.numbers.insert(number_);
  }
}

bool Descriptor::close() {
  const int open_number = number();
  number_ = -1;
  if (open_number < 0) {
    return true;
  }
  std::optional<ForkDelay> delay;
  if (only_in_ != 0) {
    delay.emplace();
    const std::lock_guard lock(closed_in_child().mutex);
    closed_in_child().numbers.erase(open_number);
  }
  // Linux releases the descriptor even when it reports EINTR, so the call must not be repeated.
  return ::close(open_number) == 0 || errno == EINTR;
}

}  // namespace tensorkeep
