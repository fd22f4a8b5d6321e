#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tensorkeep/storage.h"

namespace tensorkeep {

/// Storage::open and Storage::create for this machine's files.
std::unique_ptr<ReadableFile> open_local_file(const std::string& path);
std::unique_ptr<WritableFile> create_local_file(const std::string& path, std::uint64_t size, bool durable);

}  // namespace tensorkeep
