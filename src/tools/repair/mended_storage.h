#pragma once

#include <map>
#include <memory>
#include <string>

#include "codec/table_recovery.h"
#include "tensorkeep/storage.h"

namespace tensorkeep {

/// A read-only view of `storage` in which each of `tables`, by path, has the end that it lost.
std::shared_ptr<Storage> mended_storage(std::shared_ptr<Storage> storage,
                                        std::map<std::string, format::RecoveredTable> tables);

}  // namespace tensorkeep
