#pragma once

#include <cstdint>
#include <string>

namespace tensorkeep {

/// The bytes that this process could still take without swapping or passing the limit of its container; 0 where the
/// system does not say. `root` stands for "/".
std::uint64_t spare_memory(const std::string& root = "");

}  // namespace tensorkeep
