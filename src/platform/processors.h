#pragma once

#include <optional>
#include <string>

namespace tensorkeep {

/// How many threads of this process can run at once: the processors that it may use, or its container's quota if that
/// is less. The quota is looked up once.
int usable_processors();

/// The tightest quota on this process's control group and those above it, in processors and rounded up. Both versions
/// of control groups are understood. `root` stands for "/".
std::optional<int> processor_quota(const std::string& root = "");

}  // namespace tensorkeep
