#include "folder/path_lock.h"

#include <fmt/core.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "folder/file_roles.h"
#include "storage/paths.h"
#include "tensorkeep/error.h"

namespace tensorkeep {

PathLock::PathLock(Storage& storage, const std::string& path, Wait wait) {
  constexpr auto kPatience = std::chrono::seconds(30);
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  // A `tidy` may end between our two looks, so the holder is a save only if that is seen twice running.
  for (int refusals = 0; !take(storage, path);) {
    const bool is_brief = wait == Wait::kForAnyone || storage.is_locked(lock_path(tidy_path(folder_of(path))));
    refusals = is_brief ? 0 : refusals + 1;
    if (refusals == 2) {
      const FolderFile lock = parse_file_name(lock_path(path));
      throw IoError(fmt::format("{}: another save to this path is running", lock.save_path), EBUSY);
    }
    if (std::chrono::steady_clock::now() > deadline) {
      throw IoError(fmt::format("{}: another process has been updating it for {} seconds", path, kPatience.count()),
                    EBUSY);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(is_brief ? 2 : 0));
  }
}

std::optional<PathLock> PathLock::try_take(Storage& storage, const std::string& path) {
  PathLock lock;
  return lock.take(storage, path) ? std::optional(std::move(lock)) : std::nullopt;
}

std::optional<PathLock> PathLock::take_at_once(Storage& storage, const std::string& path) {
  PathLock lock;
  return lock.take(storage, path, true) ? std::optional(std::move(lock)) : std::nullopt;
}

bool PathLock::take(Storage& storage, const std::string& path, bool at_once) {
  const std::optional<FileStatus> before = storage.status(lock_path(path));
  dead_holder_ = before ? std::optional(time_of_lock(storage, *before)) : std::nullopt;
  lock_ = at_once ? storage.try_lock_at_once(lock_path(path)) : storage.try_lock(lock_path(path));
  return lock_ != nullptr;
}

std::string tidy_path(const std::string& folder) { return join_path(folder, ".tk-tidy"); }

double time_of_lock(const Storage& storage, const FileStatus& lock) {
  // A lease is rewritten for as long as it is held.
  return storage.traits().is_file_system ? lock.modified : 0;
}

}  // namespace tensorkeep
