#include "cli/subcommands.h"

// Temporary: each of these goes when its real definition lands.
namespace tensorkeep::cli {
[[gnu::weak]] void add_inspection_subcommands(Subcommands&) {}
[[gnu::weak]] void add_tree_subcommand(Subcommands&) {}
[[gnu::weak]] void add_convert_subcommand(Subcommands&) {}
[[gnu::weak]] void add_arithmetic_subcommands(Subcommands&) {}
}  // namespace tensorkeep::cli
