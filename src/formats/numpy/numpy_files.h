#pragma once

#include <string>
#include <string_view>

#include "formats/archive/member_storage.h"
#include "formats/common/stored_array.h"

namespace tensorkeep::numpy {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kExtension = ".npy";

/// A `.npy` file. Its array is "arr_0", which is what numpy.savez calls one without a name.
ParsedFile parse_npy(MemberStorage& members, const std::string& path);

ParsedFile parse_npz(MemberStorage& members, const std::string& path);

}  // namespace tensorkeep::numpy
