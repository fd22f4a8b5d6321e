#pragma once

#include <map>
#include <memory>
#include <string>

#include "codec/table_recovery.h"
#include "tensorkeep/storage.h"

namespace tensorkeep {

/// A read-only view of `storage` in which each of `tables`, by path, has the end that it lost.
/// Each key of `renames` shows the file that is its value.
std::shared_ptr<Storage> mended_storage(std::shared_ptr<Storage> storage,
                                        std::map<std::string, format::RecoveredTable> tables,
                                        std::map<std::string, std::string> renames = {});

}  // namespace tensorkeep
