#pragma once

#include <memory>
#include <vector>

#include "cli/subcommand.h"

namespace tensorkeep::cli {

using Subcommands = std::vector<std::unique_ptr<Subcommand>>;

void add_ls_subcommand(Subcommands& all);
/// verify, salvage and tidy.
void add_repair_subcommands(Subcommands& all);
void add_cat_subcommand(Subcommands& all);
void add_tree_subcommand(Subcommands& all);
void add_convert_subcommand(Subcommands& all);
/// diff and average.
void add_arithmetic_subcommands(Subcommands& all);
/// history, pin and unpin.
void add_history_subcommands(Subcommands& all);

}  // namespace tensorkeep::cli
