#pragma once

#include <optional>
#include <string>
#include <string_view>

/// How the files of a checkpoint are named. Nothing here touches storage.
namespace tensorkeep {

constexpr std::string_view kIndexSuffix = ".index";
/// The file that a running save holds a lock on. One that nobody holds marks a save that died.
constexpr std::string_view kLockSuffix = ".tk-lock";
/// A mark is an empty file which says that the checkpoint beside it is on its way into a state file or out of it, and
/// so is nobody's to keep unless that file lists it. For `P` it is called `P.tk-unlisted`, and then has a dot and the
/// name of the state file if that is not the usual one.
constexpr std::string_view kMarkSuffix = ".tk-unlisted";

std::string index_path(std::string_view prefix);
std::string lock_path(std::string_view prefix);

/// `P.data-00001-of-00004`.
std::string data_path(std::string_view prefix, int shard, int count);

/// `P-00001-of-00004`.
std::string v1_shard_path(std::string_view prefix, int shard, int count);

/// `P-?????-of-00004`.
std::string v1_pattern(std::string_view prefix, int count);

struct ShardName {
  std::string prefix;
  int shard = 0;
  int count = 0;
};

/// The inverse of data_path.
std::optional<ShardName> parse_data_path(std::string_view path);

/// The inverse of v1_shard_path. Nothing for the name of a V2 data file.
std::optional<ShardName> parse_v1_shard_path(std::string_view path);

/// The inverse of v1_pattern, with shard 0.
std::optional<ShardName> parse_v1_pattern(std::string_view pattern);

}  // namespace tensorkeep
