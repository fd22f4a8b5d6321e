#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "folder/inventory.h"

namespace tensorkeep {

/// A save whose files are all there and pass their checksums, and that lacks only its last rename or its merge.
/// TensorFlow leaves these where a rename is refused, and any program where it is killed just then.
struct UnfinishedSave {
  std::string save_path;
  Format format = Format::kV2;
  /// The unpublished file, or the folder of parts.
  std::string leftover;
  /// By the name that each file is to get, the name that it has.
  std::map<std::string, std::string> renames{};
  /// The prefixes to merge once those are done, if it is in parts.
  std::vector<std::string> parts{};
  /// All that it is made of.
  std::set<std::string> files{};
  /// Whether a whole checkpoint or another program's file is at the path, so that finishing would replace that.
  bool is_blocked = false;
};

/// Reads all of what is unpublished among `at`, unless a running save holds its lock.
std::optional<UnfinishedSave> find_unfinished_save(const std::shared_ptr<Storage>& storage, const Inventory& inventory,
                                                   const PathFiles& at, const IoOptions& io);

/// Finishes the `save` that was found among `at`. Returns false, and does nothing, if another save has got in the way.
bool finish_save(const std::shared_ptr<Storage>& storage, const Inventory& inventory, const PathFiles& at,
                 const UnfinishedSave& save, const IoOptions& io);

}  // namespace tensorkeep
