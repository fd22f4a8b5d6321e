#pragma once

#include <set>
#include <string>

#include "folder/inventory.h"

/// Checkpoints that share data files.
namespace tensorkeep {

/// Storage::stored_at of each shard that the inventory lists for the checkpoint at `path`.
std::set<std::string> places_of(const Inventory& inventory, const std::string& path);

/// Whether one of those shards is stored at any of `places`.
bool shares_a_file(const Inventory& inventory, const std::string& path, const std::set<std::string>& places);

/// Makes `plan.options.base` the prefix of the checkpoint that is meant, or empties it, with a warning, if none of that
/// checkpoint may be reused. Throws NotFoundError if there is none, and InvalidArgumentError if it is of another format
/// or if items are placed in shards.
void resolve_base(WritePlan& plan);

}  // namespace tensorkeep
