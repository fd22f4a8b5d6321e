#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/driver.h"

/// How tensorkeep names the files of a sharded safetensors checkpoint. Nothing here touches storage.
///
/// Such a checkpoint goes by the name that it would have as one file: `model.safetensors` is the index
/// `model.safetensors.index.json` and the shards `model-00001-of-00003.safetensors` and so on.
namespace tensorkeep {

constexpr std::string_view kSafetensorsExtension = ".safetensors";
constexpr std::string_view kSafetensorsIndexSuffix = ".index.json";

/// `shard` counts from 0, though the names count from 1. A `generation` other than 0 gives the names that an overwrite
/// uses while the usual ones are live: `model-00001-of-00003.tk1.safetensors`.
std::string safetensors_shard_path(std::string_view path, int shard, int count, int generation = 0);

/// The inverse, for any generation. It also takes other programs' numbers, which may be padded to another width.
std::optional<ShardName> parse_safetensors_shard(std::string_view file);

}  // namespace tensorkeep
