#pragma once

#include <string>
#include <string_view>

/// How the files of a sharded safetensors checkpoint are named. Nothing here touches storage.
///
/// Such a checkpoint goes by the name that it would have as one file: `model.safetensors` is the index
/// `model.safetensors.index.json` and the shards `model-00001-of-00003.safetensors` and so on.
namespace tensorkeep {

constexpr std::string_view kSafetensorsExtension = ".safetensors";

/// The index that goes with the single file `path`.
std::string safetensors_index_path(std::string_view path);

/// Whether `path` is named like a JSON index.
bool is_safetensors_index_path(std::string_view path);

/// The inverse of safetensors_index_path; any other path is returned as it is.
std::string safetensors_single_path(std::string_view path);

/// `shard` counts from 0, though the names count from 1. A `generation` other than 0 gives the spare names that an
/// overwrite uses while the usual ones are live: `model-00001-of-00003.tk1.safetensors`.
std::string safetensors_shard_path(std::string_view path, int shard, int count, int generation = 0);

/// Whether `candidate` is safetensors_shard_path of `path` for some shard, count and generation.
bool is_safetensors_shard_of(std::string_view candidate, std::string_view path);

}  // namespace tensorkeep
