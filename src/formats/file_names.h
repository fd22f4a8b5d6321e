#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/driver.h"

/// How the files of V1 and V2 checkpoints are named. Nothing here touches storage.
namespace tensorkeep {

constexpr std::string_view kIndexSuffix = ".index";
std::string index_path(std::string_view prefix);

/// `P.data-00001-of-00004`.
std::string data_path(std::string_view prefix, int shard, int count);

/// `P-00001-of-00004`.
std::string v1_shard_path(std::string_view prefix, int shard, int count);

/// `P-?????-of-00004`.
std::string v1_pattern(std::string_view prefix, int count);

/// The inverse of data_path.
std::optional<ShardName> parse_data_path(std::string_view path);

/// The inverse of v1_shard_path. Nothing for the name of a V2 data file.
std::optional<ShardName> parse_v1_shard_path(std::string_view path);

/// The inverse of v1_pattern, with shard 0.
std::optional<ShardName> parse_v1_pattern(std::string_view pattern);

}  // namespace tensorkeep
