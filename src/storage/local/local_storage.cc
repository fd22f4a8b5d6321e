#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "platform/fork.h"
#include "storage/local/descriptor.h"
#include "storage/local/disk_calls.h"
#include "storage/local/local_file.h"
#include "storage/local/local_lock.h"
#include "storage/local/read_descriptor.h"
#include "storage/local/shared_file.h"
#include "tensorkeep/storage.h"

namespace tensorkeep {
namespace {

std::string or_current_folder(const std::string& path) { return path.empty() ? "." : path; }

bool means_absent(int error_number) { return error_number == ENOENT || error_number == ENOTDIR; }

class LocalStorage : public Storage {
 public:
  StorageTraits traits() const override { return {}; }

  std::optional<FileStatus> status(const std::string& path) override {
    struct stat found {};
    if (stat(or_current_folder(path).c_str(), &found) == 0) {
      return to_file_status(found);
    }
    if (means_absent(errno) || errno == ENAMETOOLONG || errno == ELOOP) {
      return std::nullopt;
    }
    throw_system_error(path, "look up");
  }

  std::vector<std::string> list(const std::string& folder) override {
    std::vector<std::string> names;
    const std::unique_ptr<DIR, int (*)(DIR*)> entries(opendir(or_current_folder(folder).c_str()), closedir);
    for (const dirent* entry = nullptr; entries && (errno = 0, entry = readdir(entries.get())) != nullptr;) {
      if (const std::string_view name = entry->d_name; name != "." && name != "..") {
        names.emplace_back(name);
      }
    }
    const int error_number = errno;
    if (free_descriptors_after(error_number)) {
      return list(folder);
    }
    if (error_number != 0 && !means_absent(error_number)) {
      throw_system_error(folder, "list", error_number);
    }
    return names;
  }

  std::unique_ptr<ReadableFile> open(const std::string& path) override { return open_local_file(path); }

  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t size, bool durable) override {
    return create_local_file(path, size, durable);
  }

  void remove(const std::string& path) override {
    if (std::remove(path.c_str()) != 0 && !means_absent(errno)) {
      throw_system_error(path, "remove");
    }
  }

  void make_folder(const std::string& path) override {
    if (mkdir(path.c_str(), 0777) != 0 && errno != EEXIST) {
      throw_system_error(path, "make the folder");
    }
  }

  void sync_folder(const std::string& folder) override {
    const std::string path = or_current_folder(folder);
    const Descriptor descriptor(path, O_RDONLY | O_DIRECTORY);
    // EINVAL is how a file system says that it has no such operation.
    if (!descriptor || (!sync_to_disk(descriptor) && errno != EINVAL)) {
      throw_system_error(path, "sync the folder");
    }
  }

  void rename(const std::string& from, const std::string& to) override {
    if (std::rename(from.c_str(), to.c_str()) != 0) {
      const int error_number = errno;
      throw_system_error(from, "rename to " + to, error_number);
    }
  }

  bool link(const std::string& from, const std::string& to) override {
    if (::link(from.c_str(), to.c_str()) == 0) {
      return true;
    }
    if (errno == EPERM || errno == ENOTSUP || errno == ENOSYS || errno == EMLINK) {
      return false;
    }
    throw_system_error(to, "link");
  }

  std::unique_ptr<StorageLock> try_lock(const std::string& path) override { return try_local_lock(path); }

  bool is_locked(const std::string& path) override { return is_locally_locked(path); }

  void copy_permissions(const std::string& from, const std::string& to) override {
    struct stat old {};
    if (stat(from.c_str(), &old) != 0) {
      if (!means_absent(errno)) {
        throw_system_error(from, "look up");
      }
      return;
    }
    // What the old group was allowed must not pass to another one.
    const bool has_group = chown(to.c_str(), static_cast<uid_t>(-1), old.st_gid) == 0;
    const mode_t group = has_group ? old.st_mode & S_IRWXG : old.st_mode & (old.st_mode << 3) & S_IRWXG;
    // Some file systems have no modes to set.
    chmod(to.c_str(), (old.st_mode & (S_IRWXU | S_IRWXO)) | group);
  }

  void copy_write_permissions(const std::string& from, const std::string& to) override {
    copy_local_write_permissions(from, to);
  }

  bool share(const std::string& from, const std::string& to, const std::string& like, bool durable) override {
    return share_local_file(*this, from, to, like, durable);
  }

  std::string stored_at(const std::string& path) override { return local_place_of(path); }

  std::string canonical(const std::string& path) override {
    std::error_code error;
    std::filesystem::path resolved = std::filesystem::absolute(or_current_folder(path), error);
    if (!error) {
      resolved = std::filesystem::weakly_canonical(resolved, error);
    }
    if (error) {
      throw_system_error(path, "resolve", error.value());
    }
    return resolved.has_filename() ? resolved : resolved.parent_path();
  }
};

}  // namespace

std::shared_ptr<Storage> local_storage() {
  return process_wide([] { return std::make_shared<LocalStorage>(); });
}

}  // namespace tensorkeep
