#pragma once

#include <string>

#include "tensorkeep/storage.h"

namespace tensorkeep {

/// What the file at `path` is, if it is plainly not part of a checkpoint, and what to do next: "it is a Git LFS
/// pointer; run `git lfs pull`". Empty if nothing is recognised or the file cannot be read. Called only once a read has
/// failed.
std::string diagnose_file(Storage& storage, const std::string& path);

}  // namespace tensorkeep
