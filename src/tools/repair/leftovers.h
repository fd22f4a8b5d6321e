#pragma once

#include <memory>
#include <string>
#include <vector>

#include "folder/inventory.h"
#include "tensorkeep/repair.h"

namespace tensorkeep {

struct Leftovers {
  /// The folder once the saves that could be finished are.
  Inventory inventory;
  std::vector<TidyStep> steps{};
  /// Whether a save into the folder may be running.
  bool is_busy = false;
};

/// The half of `tidy` that deals with the files of dead saves.
Leftovers clear_leftovers(const std::shared_ptr<Storage>& storage, const std::string& folder,
                          const TidyOptions& options);

}  // namespace tensorkeep
