#pragma once

#include "engine/driver.h"

namespace tensorkeep {

/// Opens a safetensors file, or the JSON index of several.
std::unique_ptr<Source> open_safetensors(const std::shared_ptr<Storage>& storage, const Location& location);

/// As FormatDriver::open_remains. It takes every tensor that a shard holds, whatever the index says.
std::unique_ptr<Source> open_safetensors_remains(const std::shared_ptr<Storage>& storage, const Location& location);

}  // namespace tensorkeep
