#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tensorkeep/storage.h"

namespace tensorkeep {

/// The right to change the files of one save path, or one side file, until this object is destroyed.
class PathLock {
 public:
  enum class Wait {
    /// For a save. It waits only for `tidy`, which holds locks briefly and so must never fail one.
    kForTidy,
    /// For a brief change, such as a pin or a new state file.
    kForAnyone,
  };

  /// The folder must exist. Throws IoError with EBUSY if another holds the lock, at once or after 30 seconds.
  PathLock(Storage& storage, const std::string& path, Wait wait = Wait::kForTidy);

  /// Nothing if another holds the lock.
  static std::optional<PathLock> try_take(Storage& storage, const std::string& path);

  /// Nothing also if it would take waiting to find out whether the holder lives, as with a lease that has not expired.
  static std::optional<PathLock> take_at_once(Storage& storage, const std::string& path);

  /// If the lock's file was there already, its holder died. This is when that one had taken it, or 0 if unknown.
  std::optional<double> dead_holder() const { return dead_holder_; }

 private:
  PathLock() = default;
  bool take(Storage& storage, const std::string& path, bool at_once = false);

  std::unique_ptr<StorageLock> lock_;
  std::optional<double> dead_holder_;
};

/// The path that `tidy` locks while it changes `folder`, so that a save can tell it from another save.
std::string tidy_path(const std::string& folder);

/// As PathLock::dead_holder, for a lock file with this status.
double time_of_lock(const Storage& storage, const FileStatus& lock);

}  // namespace tensorkeep
