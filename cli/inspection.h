#pragma once

#include <string>
#include <vector>

#include "cli/subcommands.h"
#include "core/text.h"

/// What the subcommands that look into checkpoints share.
namespace tensorkeep::cli {

void add_ls_subcommand(Subcommands& all);

inline std::string path_to_print(std::string_view path) { return printable(without_credentials(path)); }

inline void declare_name_filters(Arguments& arguments, std::vector<std::string>& include,
                                 std::vector<std::string>& exclude) {
  arguments.option("--include", "RE", include, "Only tensors whose whole name matches; may be repeated");
  arguments.option("--exclude", "RE", exclude, "Leave out tensors whose whole name matches; may be repeated");
}

}  // namespace tensorkeep::cli
