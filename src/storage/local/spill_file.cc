#include "storage/local/spill_file.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>
#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

#include <cstdlib>

#include "storage/local/descriptor.h"

namespace tensorkeep {
namespace {

std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
}

std::uint64_t free_disk_space(int descriptor) {
#ifdef __linux__
  struct statfs kind {};
  if (fstatfs(descriptor, &kind) != 0 || kind.f_type == TMPFS_MAGIC || kind.f_type == RAMFS_MAGIC) {
    return 0;
  }
#endif
  struct statvfs space {};
  return fstatvfs(descriptor, &space) == 0 ? std::uint64_t{space.f_bavail} * space.f_frsize : 0;
}

}  // namespace

SpillFile::SpillFile() : folder_(temporary_folder()) {
  std::string path = folder_ + "/tensorkeep-XXXXXX";
  descriptor_ = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor_ >= 0 && unlink(path.c_str()) == 0) {
    room_ = free_disk_space(descriptor_) / 2;
  }
}

SpillFile::~SpillFile() {
  if (descriptor_ >= 0) {
    close(descriptor_);
  }
}

std::optional<std::uint64_t> SpillFile::append(std::span<const char> bytes) {
  const std::uint64_t start = size_.fetch_add(bytes.size());
  if (start + bytes.size() > room_) {
    return std::nullopt;
  }
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = retry_interrupted([&] {
      return pwrite(descriptor_, bytes.data() + done, bytes.size() - done, static_cast<off_t>(start + done));
    });
    if (count <= 0) {
      return std::nullopt;
    }
    done += count;
  }
  return start;
}

void SpillFile::read(std::uint64_t offset, std::span<char> out) const {
  for (std::size_t done = 0; done < out.size();) {
    const ssize_t count = retry_interrupted(
        [&] { return pread(descriptor_, out.data() + done, out.size() - done, static_cast<off_t>(offset + done)); });
    if (count <= 0) {
      throw_system_error(folder_, "read a download back from it", count == 0 ? EIO : errno);
    }
    done += count;
  }
}

}  // namespace tensorkeep
