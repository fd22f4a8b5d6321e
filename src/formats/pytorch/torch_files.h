#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/archive/member_storage.h"
#include "formats/common/stored_array.h"

namespace tensorkeep::pytorch {

/// Whether a file that starts with `head` has the format of PyTorch before 1.6.
bool begins_as_legacy(std::string_view head);

/// Whether a zip archive with these zip_names is one that torch.save wrote.
bool are_members_of_a_save(const std::vector<std::string>& names);

/// Where Hugging Face puts the index of a shard with this path, or "" if it is not named as one of several.
std::string index_of_shard(const std::string& path);

/// What torch.save wrote, in any of its formats, or the JSON index of several such files.
ParsedFile parse(MemberStorage& members, const std::string& path);

}  // namespace tensorkeep::pytorch
