#pragma once

#include <string>

#include "tensorkeep/storage.h"

/// Local files whose bytes are stored once.
namespace tensorkeep {

/// As Storage::share of `local`: by a reflink where the file system has them, and otherwise by a hard link.
bool share_local_file(Storage& local, const std::string& from, const std::string& to, const std::string& like,
                      bool durable);

/// As Storage::stored_at.
std::string local_place_of(const std::string& path);

/// As Storage::copy_write_permissions.
void copy_local_write_permissions(const std::string& from, const std::string& to);

}  // namespace tensorkeep
