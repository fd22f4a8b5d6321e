#pragma once

#include <optional>
#include <string>

#include "engine/driver.h"

/// From the name of a checkpoint or of any of its files to the checkpoint. Typed paths and the entries of state files
/// both go through here. Folders are listed only where no name can be inferred.
namespace tensorkeep {

/// The checkpoint whose index is the first to answer to `prefix`, ahead of a file or folder of that name.
std::optional<Location> find_by_prefix(Storage& storage, const std::string& prefix);

/// The checkpoint that a save to `path` made, in any format, or that the shard pattern `path` stands for.
/// Throws NotFoundError if the shards of several saves fit.
std::optional<Location> find_saved_at(Storage& storage, const std::string& path);

/// The checkpoint of which `path` is an index, a shard or the graph, or a prefix with a wildcard or the like left on.
/// That file need not exist.
std::optional<Location> find_owner(Storage& storage, const std::string& path);

/// False if find_owner would give `path` itself or nothing. It touches no storage.
bool may_name_part_of_checkpoint(const std::string& path);

}  // namespace tensorkeep
