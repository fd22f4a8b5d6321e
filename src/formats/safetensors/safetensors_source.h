#pragma once

#include <set>
#include <string>

#include "engine/read/source.h"

namespace tensorkeep {

/// The keys of the metadata that other programs put in the files behind `source`; none unless it is safetensors.
std::set<std::string> safetensors_metadata_keys(const Source& source);

}  // namespace tensorkeep
