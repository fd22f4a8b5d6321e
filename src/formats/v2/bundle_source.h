#pragma once

#include "engine/read/source.h"

namespace tensorkeep {

/// Opens a V2 checkpoint.
std::unique_ptr<Source> open_bundle(const std::shared_ptr<Storage>& storage, const std::string& prefix);

}  // namespace tensorkeep
