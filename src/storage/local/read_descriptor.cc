#include "storage/local/read_descriptor.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <filesystem>
#include <functional>
#include <map>
#include <vector>

#include "platform/fork.h"
#include "platform/process.h"
#include "storage/paths.h"
#include "storage/pending_file.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

struct KeptDescriptor {
  std::shared_ptr<const Descriptor> descriptor;
  bool has_lasting_name;
};

struct KeptDescriptors {
  Mutex mutex;
  /// The highest number comes first.
  std::map<int, KeptDescriptor, std::greater<>> by_number;
};

KeptDescriptors& kept_descriptors() {
  return process_wide([] { return KeptDescriptors(); });
}

bool is_still_linked(const Descriptor& descriptor) {
  struct stat status {};
  return fstat(descriptor.number(), &status) == 0 && status.st_nlink > 0;
}

}  // namespace

ReadDescriptor::ReadDescriptor(const std::string& path) : path_(path) {
  // If the working folder is gone, the open fails too.
  std::error_code ignored;
  absolute_path_ = path.starts_with('/') ? path : std::filesystem::absolute(path, ignored).string();
  keep_if_affordable(open(path_, status_));
}

ReadDescriptor::~ReadDescriptor() {
  // Declared before the lock, so that the file is closed after it is released.
  std::shared_ptr<const Descriptor> descriptor;
  const std::lock_guard lock(kept_descriptors().mutex);
  descriptor = kept_.lock();
  if (descriptor) {
    kept_descriptors().by_number.erase(descriptor->number());
  }
}

std::shared_ptr<const Descriptor> ReadDescriptor::borrow() const {
  {
    const std::lock_guard lock(kept_descriptors().mutex);
    if (std::shared_ptr<const Descriptor> descriptor = kept_.lock()) {
      return descriptor;
    }
  }
  FileStatus status;
  std::shared_ptr<const Descriptor> descriptor = open(absolute_path_, status);
  if (status.version != status_.version) {
    throw NotFoundError(fmt::format("{}: it has been replaced since it was first opened", path_));
  }
  keep_if_affordable(descriptor);
  return descriptor;
}

std::shared_ptr<const Descriptor> ReadDescriptor::open(const std::string& name, FileStatus& status) const {
  // O_NONBLOCK keeps a named pipe from blocking the open; it means nothing to a regular file.
  Descriptor descriptor(name, O_RDONLY | O_NONBLOCK);
  struct stat found {};
  if (!descriptor || fstat(descriptor.number(), &found) != 0) {
    throw_system_error(path_, "open", errno == ENOTDIR ? ENOENT : errno);
  }
  if (!S_ISREG(found.st_mode)) {
    throw IoError(
        fmt::format("{}: cannot open: it is {}", path_, S_ISDIR(found.st_mode) ? "a folder" : "not a regular file"),
        S_ISDIR(found.st_mode) ? EISDIR : ENXIO);
  }
  status = to_file_status(found);
  return std::make_shared<const Descriptor>(std::move(descriptor));
}

void ReadDescriptor::keep_if_affordable(const std::shared_ptr<const Descriptor>& descriptor) const {
  // A pending file is about to be renamed or removed, so only its descriptor can lead back to it.
  const bool has_lasting_name = pending_target(base_name(path_)).empty();
  if (has_lasting_name && std::cmp_greater_equal(descriptor->number(), descriptor_budget())) {
    return;
  }
  const std::lock_guard lock(kept_descriptors().mutex);
  if (kept_.expired()) {
    kept_descriptors().by_number.emplace(descriptor->number(), KeptDescriptor{descriptor, has_lasting_name});
    kept_ = descriptor;
  }
}

bool free_descriptors_after(int error_number) {
  constexpr std::size_t kAtOnce = 16;
  if (error_number != EMFILE && error_number != ENFILE) {
    return false;
  }
  const int saved_errno = errno;
  std::vector<std::shared_ptr<const Descriptor>> freed;
  {
    auto& [mutex, by_number] = kept_descriptors();
    const std::lock_guard lock(mutex);
    for (auto kept = by_number.begin(); kept != by_number.end() && freed.size() < kAtOnce;) {
      if (kept->second.has_lasting_name && is_still_linked(*kept->second.descriptor)) {
        freed.push_back(std::move(kept->second.descriptor));
        kept = by_number.erase(kept);
      } else {
        ++kept;
      }
    }
  }
  const bool has_freed = !freed.empty();
  freed.clear();
  errno = saved_errno;
  return has_freed;
}

}  // namespace tensorkeep
