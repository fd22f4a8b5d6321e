#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorkeep/storage.h"

/// What a folder holds, for finding a checkpoint that nothing names.
namespace tensorkeep {

/// The paths of all in `folder`, sorted, less the `._name` files that macOS leaves beside copies.
std::vector<std::string> paths_in_folder(Storage& storage, const std::string& folder);

/// The checkpoints of any format among the `paths` of one folder, as the paths that open them. Numbers in their names
/// sort by value, so the highest step comes last.
std::vector<std::string> checkpoints_among(Storage& storage, std::span<const std::string> paths);

/// Whether `checkpoints` differ only in the last number in their names, which is then their step.
bool is_one_series(std::span<const std::string> checkpoints);

/// If `path` is named like a shard of a safetensors checkpoint, the path of that checkpoint's index.
std::optional<std::string> index_of_safetensors_shard(const std::string& path);

}  // namespace tensorkeep
