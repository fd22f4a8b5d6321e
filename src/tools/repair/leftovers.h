#pragma once

#include <string>
#include <vector>

#include "tensorkeep/repair.h"
#include "tensorkeep/storage.h"

namespace tensorkeep {

struct Leftovers {
  std::vector<TidyStep> steps;
  /// Whether a save into the folder may be running.
  bool is_busy = false;
};

/// The half of `tidy` that deals with the files of dead saves.
Leftovers clear_leftovers(Storage& storage, const std::string& folder, const TidyOptions& options);

}  // namespace tensorkeep
