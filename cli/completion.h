#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/subcommands.h"

namespace tensorkeep::cli {

/// The words of a value name such as "v1|v2"; none if it does not restrict the value.
std::vector<std::string> choices_in(const std::string& value);

/// Adds `completion`, which writes a shell script from the declarations of `all` and of the arguments common to them.
/// `all` must stay where it is.
void add_completion_subcommand(Subcommands& all, std::function<void(Arguments&)> declare_common);

}  // namespace tensorkeep::cli
