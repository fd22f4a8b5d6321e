#pragma once

#include <string>
#include <string_view>

#include "formats/archive/member_storage.h"
#include "formats/common/stored_array.h"

/// PyTorch's first format, in which torchvision published its ResNets. It is a tar archive of four members: "sys_info",
/// "pickle" for the object, and "tensors" and "storages", which the pickle refers to by number.
namespace tensorkeep::pytorch {

/// Whether a file that starts with `head` has that format.
bool begins_as_torch_tar(std::string_view head);

ParsedFile parse_tar(MemberStorage& members, const std::string& path);

}  // namespace tensorkeep::pytorch
