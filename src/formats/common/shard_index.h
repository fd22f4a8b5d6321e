#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "formats/archive/member_storage.h"

namespace tensorkeep {

/// The "weight_map" of a JSON index, as Hugging Face and Keras write it: for each shard's path, the names in it.
using ShardIndex = std::map<std::string, std::vector<std::string>>;

/// Reads the index that is the member `member`. Throws CorruptError if it is none, and UnsupportedError if it names a
/// file that does not lie beside it.
ShardIndex read_shard_index(MemberStorage& members, std::uint32_t member);

/// Whether a file that starts with `head` holds a JSON object.
bool begins_as_json(std::string_view head);

/// Whether `head` is the start of an index whose first shard has one of these endings.
bool begins_as_shard_index(std::string_view head, std::initializer_list<std::string_view> endings);

/// Runs `parse`, and returns why the shard at `path` is missing or damaged, or null.
std::exception_ptr defect_of_shard(MemberStorage& members, const std::string& path, const std::function<void()>& parse);

/// The defect of a tensor that its shard, at `path`, does not have.
std::exception_ptr absent_from_shard(const std::string& path);

}  // namespace tensorkeep
