#include "storage/local/shared_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <optional>

#include "storage/local/descriptor.h"
#include "storage/local/disk_calls.h"

#if defined(__linux__)
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#endif

namespace tensorkeep {
namespace {

constexpr mode_t kReadBits = S_IRUSR | S_IRGRP | S_IROTH;
constexpr mode_t kWriteBits = S_IWUSR | S_IWGRP | S_IWOTH;
constexpr mode_t kReadOnlyBits = (S_IRWXU | S_IRWXG | S_IRWXO) & ~kWriteBits;

std::optional<struct stat> stat_if_present(const std::string& path) {
  struct stat found {};
  if (stat(path.c_str(), &found) == 0) {
    return found;
  }
  if (errno != ENOENT && errno != ENOTDIR) {
    throw_system_error(path, "look up");
  }
  return std::nullopt;
}

/// Where on the disk a file starts, if a reflink shares that block.
std::optional<std::uint64_t> first_shared_block([[maybe_unused]] const Descriptor& file) {
#if defined(__linux__)
  alignas(fiemap) std::array<char, sizeof(fiemap) + sizeof(fiemap_extent)> buffer{};
  auto* map = reinterpret_cast<fiemap*>(buffer.data());
  const auto* first = reinterpret_cast<const fiemap_extent*>(buffer.data() + sizeof(fiemap));
  map->fm_length = FIEMAP_MAX_OFFSET;
  map->fm_extent_count = 1;
  if (ioctl(file.number(), FS_IOC_FIEMAP, map) == 0 && (first->fe_flags & FIEMAP_EXTENT_SHARED) != 0) {
    return first->fe_physical;
  }
#endif
  return std::nullopt;
}

/// A reflink counts only if the file system shows it afterwards. Otherwise nothing could tell who shares a file.
bool make_reflink([[maybe_unused]] const Descriptor& source, [[maybe_unused]] const std::string& to) {
#if defined(__linux__)
  Descriptor clone(to, O_RDWR | O_CREAT | O_EXCL, Descriptor::InChild::kClosed);
  if (!clone) {
    throw_system_error(to, "create");
  }
  if (ioctl(clone.number(), FICLONE, source.number()) == 0 && first_shared_block(clone)) {
    if (!clone.close()) {
      throw_system_error(to, "close");
    }
    return true;
  }
  if (unlink(to.c_str()) != 0) {
    throw_system_error(to, "remove");
  }
#endif
  return false;
}

bool make_hard_link(const std::string& from, const std::string& to) {
  // Without the flag, a symbolic link would be linked in place of its file.
  if (linkat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), AT_SYMLINK_FOLLOW) == 0) {
    return true;
  }
  if (errno == EPERM || errno == ENOTSUP || errno == ENOSYS || errno == EMLINK || errno == EXDEV) {
    return false;
  }
  throw_system_error(to, "link");
}

bool make_read_only(const std::string& path) {
  const std::optional<struct stat> found = stat_if_present(path);
  return found && ((found->st_mode & kWriteBits) == 0 || chmod(path.c_str(), found->st_mode & kReadOnlyBits) == 0);
}

}  // namespace

bool share_local_file(Storage& local, const std::string& from, const std::string& to, const std::string& like,
                      bool durable) {
  const Descriptor source(from, O_RDONLY | O_NONBLOCK, Descriptor::InChild::kClosed);
  struct stat own {};
  if (!source || fstat(source.number(), &own) != 0) {
    throw_system_error(from, "open");
  }
  const std::optional<struct stat> wanted = like.empty() ? std::nullopt : stat_if_present(like);
  if (make_reflink(source, to)) {
    local.copy_permissions(wanted ? like : from, to);
    make_read_only(to);
    // A write to it could not reach the clone, so it is no matter if this one is another user's.
    make_read_only(from);
  } else {
    // All names of a file have the same permissions, and those of the older checkpoint are not ours to widen or narrow.
    const bool suits = !wanted || (wanted->st_gid == own.st_gid && ((wanted->st_mode ^ own.st_mode) & kReadBits) == 0);
    if (!suits || !make_hard_link(from, to)) {
      return false;
    }
    if (!make_read_only(to)) {
      local.remove(to);
      return false;
    }
  }
  // Whoever wrote the bytes may not have synced them.
  if (durable) {
    const Descriptor shared(to, O_RDONLY, Descriptor::InChild::kClosed);
    if (!shared || !sync_to_disk(shared)) {
      throw_system_error(to, "sync");
    }
  }
  return true;
}

std::string local_place_of(const std::string& path) {
  const std::optional<struct stat> found = stat_if_present(path);
  if (!found) {
    return "";
  }
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  if (!file && errno != ENOENT && errno != EACCES) {
    throw_system_error(path, "open");
  }
  const std::optional<std::uint64_t> block = file ? first_shared_block(file) : std::nullopt;
  return block ? fmt::format("{} block {}", found->st_dev, *block)
               : fmt::format("{} inode {}", found->st_dev, found->st_ino);
}

void copy_local_write_permissions(const std::string& from, const std::string& to) {
  const std::optional<struct stat> own = stat_if_present(to);
  const std::optional<struct stat> model =
      own && (own->st_mode & kWriteBits) == 0 ? stat_if_present(from) : std::nullopt;
  if (own && model) {
    const mode_t for_readers = (own->st_mode & kReadBits) >> 1U;
    const mode_t allowed = model->st_gid == own->st_gid ? kWriteBits : kWriteBits & ~S_IWGRP;
    chmod(to.c_str(), (own->st_mode & kReadOnlyBits) | (model->st_mode & for_readers & allowed));
  }
}

}  // namespace tensorkeep
