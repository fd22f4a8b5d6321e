#pragma once

#include <string>
#include <vector>

#include "tensorkeep/storage.h"

namespace tensorkeep {

/// All that lies in a folder and its subfolders, by paths relative to it and sorted.
struct FolderTree {
  std::vector<std::string> folders;
  std::vector<std::string> files;
};

/// Links are followed. Throws UnsupportedError if one leads in a circle.
FolderTree list_folder_tree(Storage& storage, const std::string& folder);

/// Copies a file of any size in little memory. The copy appears whole or not at all, and its folder must exist.
void copy_file(Storage& from_storage, const std::string& from, Storage& to_storage, const std::string& to,
               bool durable);

}  // namespace tensorkeep
