#pragma once

#include <string>

namespace tensorkeep {

/// Whether all of `name` fits a shell's `pattern`, in which `*`, `?`, `[…]` and `\` are special.
bool matches_wildcard(const std::string& pattern, const std::string& name);

}  // namespace tensorkeep
