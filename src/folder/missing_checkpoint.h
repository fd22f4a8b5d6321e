#pragma once

#include <span>
#include <string>

#include "folder/file_roles.h"
#include "tensorkeep/storage.h"

/// Messages that say what is there instead of a checkpoint.
namespace tensorkeep {

/// One indented line for each of `paths`, each after a line break; of very many, only the last few.
std::string candidate_lines(std::span<const std::string> paths);

/// A message for a `folder` that has no checkpoint directly in it.
std::string explain_empty_folder(Storage& storage, const std::string& folder);

/// A message for a `path` at which there is no checkpoint.
std::string explain_missing_checkpoint(Storage& storage, const std::string& path);

/// A message for a shard of bare data that lacks its index.
std::string explain_missing_index(const FolderFile& shard);

}  // namespace tensorkeep
