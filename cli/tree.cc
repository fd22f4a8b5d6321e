#include "cli/output.h"
#include "cli/subcommands.h"
#include "tools/inspect/object_tree.h"

namespace tensorkeep::cli {
namespace {

class TreeSubcommand : public Subcommand {
 public:
  About about() const override {
    return {"tree", "Print the objects of an object-based checkpoint, with shapes and sizes",
            R"(An object is printed once; '->' marks other edges to it. '@' marks a value that is not a variable.
An optimizer's slots are shown under their variables.

Examples:
  tensorkeep tree run --depth 2
  tensorkeep tree run --from model/_functional/_operations)"};
  }

  void declare(Arguments& arguments) override {
    arguments.option("PATH", "PATH", path_, "The checkpoint");
    arguments.option("--from", "OBJECT", options_.from, "Start at the object with this path");
    arguments.option("--depth", "N", options_.depth, "Go at most N levels down");
    arguments.flag("--all", options_.all, "Also show objects that lead to no value");
  }

  int run(const IoOptions& io) override {
    options_.io = io;
    draw_object_tree(path_, options_, print_line);
    return kExitFine;
  }

 private:
  std::string path_;
  TreeOptions options_;
};

}  // namespace

void add_tree_subcommand(Subcommands& all) { all.push_back(std::make_unique<TreeSubcommand>()); }

}  // namespace tensorkeep::cli
