#pragma once

#include <memory>
#include <string_view>

#include "tensorkeep/storage.h"

namespace tensorkeep {

constexpr std::string_view kFileUrlStart = "file://";

/// This machine's files, named `file://` followed by their literal path, with all the guarantees of local_storage.
std::shared_ptr<Storage> file_url_storage();

}  // namespace tensorkeep
