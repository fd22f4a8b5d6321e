#include <fmt/core.h>

#include "cli/output.h"
#include "cli/subcommands.h"
#include "cli/terminal.h"
#include "tools/inspect/tensor_output.h"

namespace tensorkeep::cli {
namespace {

class CatSubcommand : public Subcommand {
 public:
  About about() const override {
    return {"cat", "Print one tensor or a part of it, or write it as .npy",
            R"(Text has a line for each row of the last axis, and an empty line between matrices.

Examples:
  tensorkeep cat run global_step
  tensorkeep cat run dense/kernel --slice 0:4,:
  tensorkeep cat run dense/kernel --npy kernel.npy)"};
  }

  void declare(Arguments& arguments) override {
    arguments.option("PATH", "PATH", path_, "The checkpoint");
    arguments.option("NAME", "NAME", name_, "The tensor, as 'ls' shows it");
    arguments.option("--slice", "INDEX", index_,
                     "A part, as in NumPy (0:4,:) with no step, or as a shape_and_slice string");
    arguments.option("--npy", "FILE", npy_path_, "Write NumPy's format to FILE, or for - to standard output");
    arguments.flag("--all", all_, "On a terminal, go on past the first 1000 values");
    arguments.flag("--force", force_, "Replace FILE if it exists");
  }

  int run(const IoOptions& io) override {
    const TensorOutput tensor(path_, name_, index_, io);
    if (npy_path_.empty()) {
      print_text(tensor, io);
    } else if (npy_path_ == "-") {
      tensor.write_npy(print);
    } else {
      tensor.save_npy(npy_path_, force_);
    }
    return kExitFine;
  }

 private:
  void print_text(const TensorOutput& tensor, const IoOptions& io) const {
    constexpr std::int64_t kScreenful = 1000;
    const std::int64_t most = all_ || !prints_to_terminal() ? tensor.size() : kScreenful;
    tensor.write_text(most, print);
    if (most < tensor.size()) {
      io.warn(fmt::format("these are the first {} of {} values; use --slice or --all for more", most, tensor.size()));
    }
  }

  std::string path_;
  std::string name_;
  std::string index_;
  std::string npy_path_;
  bool all_ = false;
  bool force_ = false;
};

}  // namespace

void add_cat_subcommand(Subcommands& all) { all.push_back(std::make_unique<CatSubcommand>()); }

}  // namespace tensorkeep::cli
