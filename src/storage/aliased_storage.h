#pragma once

#include <memory>
#include <string_view>

#include "tensorkeep/options.h"
#include "tensorkeep/storage.h"

/// This machine's files under other names, with all the guarantees of local_storage.
namespace tensorkeep {

constexpr std::string_view kFileUrlStart = "file://";

/// Files are named `file://` followed by their literal path.
std::shared_ptr<Storage> file_url_storage();

/// `io`, but so that the local, relative `path` goes on meaning what it does now if the working folder changes.
IoOptions anchored(IoOptions io, std::string_view path);

}  // namespace tensorkeep
