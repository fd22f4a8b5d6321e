#pragma once

#include <memory>
#include <vector>

#include "folder/inventory.h"
#include "tensorkeep/repair.h"

namespace tensorkeep {

/// Looks in the folder for the files that the checkpoint lacks, under other names, as browsers and people give them.
/// For each that it finds, the problem of that file says so and says to rename it.
void explain_renamed_files(const std::shared_ptr<Storage>& storage, const Inventory& inventory,
                           const Location& location, std::vector<Problem>& problems);

}  // namespace tensorkeep
