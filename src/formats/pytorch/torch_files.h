#pragma once

#include <string>
#include <string_view>

#include "formats/archive/member_storage.h"
#include "formats/common/stored_array.h"

namespace tensorkeep::pytorch {

/// Whether a file that starts with `head` has the format of PyTorch before 1.6.
bool begins_as_legacy(std::string_view head);

/// Whether a zip member with this name is the pickle of a torch.save.
bool is_main_pickle(std::string_view name);

/// Where Hugging Face puts the index of a shard with this path, or "" if it is not named as one of several.
std::string index_of_shard(const std::string& path);

/// What torch.save wrote, in either format, or the JSON index of several such files.
ParsedFile parse(MemberStorage& members, const std::string& path);

}  // namespace tensorkeep::pytorch
