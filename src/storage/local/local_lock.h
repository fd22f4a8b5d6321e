#pragma once

#include <memory>
#include <string>

#include "tensorkeep/storage.h"

/// Storage::try_lock and Storage::is_locked for this machine's files.
///
/// A holder has an exclusive `flock` on the file, and one who only looks has a shared one for an instant. The file gets
/// its name when it is already locked, so one that nobody holds was left by a process that died.
namespace tensorkeep {

std::unique_ptr<StorageLock> try_local_lock(const std::string& path);
bool is_locally_locked(const std::string& path);

}  // namespace tensorkeep
