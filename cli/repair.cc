#include "tensorkeep/repair.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "cli/json.h"
#include "cli/output.h"
#include "cli/subcommands.h"
#include "core/text.h"

namespace tensorkeep::cli {
namespace {

void print_problem(const Problem& problem, bool name_tensors) {
  constexpr std::size_t kMostNamed = 50;
  print_line(fmt::format("{}: {}", path_to_print(problem.file), problem.description));
  const bool are_lost = problem.kind != Problem::Kind::kNotFinite && problem.kind != Problem::Kind::kSavedModel;
  if (!problem.tensors.empty()) {
    print_line(fmt::format("  {} {}{}", counted(problem.tensors.size(), "tensor"), are_lost ? "lost" : "affected",
                           name_tensors ? ":" : ""));
  }
  for (std::size_t index = 0; name_tensors && index < std::min(problem.tensors.size(), kMostNamed); ++index) {
    const std::string& key = problem.tensors[index];
    print_line("    " + printable(key) +
               readable_remark(key, index < problem.readable_names.size() ? problem.readable_names[index] : key));
  }
  if (name_tensors && problem.tensors.size() > kMostNamed) {
    print_line(fmt::format("    and {} more, which --json lists", problem.tensors.size() - kMostNamed));
  }
  for (const std::string& other : problem.shared_with) {
    print_line(fmt::format("  {} shares the file, and has the same damage", path_to_print(other)));
  }
}

void print_unchecked(const Verification& report) {
  if (report.unchecked != 0) {
    print_line(fmt::format("The file has no checksums for {}, so damage to their values would go unseen.",
                           counted(report.unchecked, "tensor")));
  }
}

class VerifySubcommand : public Subcommand {
 public:
  About about() const override {
    return {"verify", "Check every tensor, and explain what is wrong",
            R"(Reports every problem with its likely cause and the next step, and then exits with 1.
For a training folder it checks the newest checkpoint, even if only an older one is whole.

Examples:
  tensorkeep verify run
  tensorkeep verify run/model.ckpt-7 --finite)"};
  }

  void declare(Arguments& arguments) override {
    arguments.option("PATH", "PATH", path_, "The checkpoint");
    arguments.flag("--finite", finite_, "Also look for NaN and infinite values");
    arguments.flag("--json", json_, "Print JSON");
  }

  int run(const IoOptions& io) override {
    const Verification report = verify(path_, {.io = io, .finite = finite_});
    if (json_) {
      print_json(report);
    } else {
      print_text(report);
    }
    return report.problems.empty() ? kExitFine : kExitFailed;
  }

 private:
  void print_text(const Verification& report) const {
    for (const Problem& problem : report.problems) {
      print_problem(problem, true);
      print_line(fmt::format("  Next: {}\n", problem.next_step));
    }
    const std::string tensors = counted(report.tensors, "tensor");
    const std::string path = path_to_print(report.path);
    if (report.problems.empty()) {
      print_line(fmt::format("{}: OK, {} ({}){}", path, tensors, size_text(report.intact_bytes),
                             finite_ ? ", all finite" : ""));
    } else {
      print_line(fmt::format(
          "{}: {}; {}", path, counted(report.problems.size(), "problem"),
          report.tensors == 0 ? "no tensor can be listed" : fmt::format("{} of {} intact", report.intact, tensors)));
    }
    print_unchecked(report);
  }

  static void print_json(const Verification& report) {
    print(fmt::format(R"({{"path": {}, "format": "{}", "ok": {}, "tensors": {}, "intact": {}, "intact_bytes": {}, )"
                      R"("unchecked": {}, "problems": [)",
                      json_string(without_credentials(report.path)), format_name(report.format),
                      report.problems.empty(), report.tensors, report.intact, report.intact_bytes, report.unchecked));
    for (const Problem& problem : report.problems) {
      print(fmt::format(R"({}  {{"kind": "{}", "file": {}, "description": {}, "next_step": {}, "tensors": {}, )"
                        R"("readable_names": {}, "shared_with": {}}})",
                        &problem == report.problems.data() ? "\n" : ",\n", problem_kind_name(problem.kind),
                        json_string(without_credentials(problem.file)), json_string(problem.description),
                        json_string(problem.next_step), json_strings(problem.tensors),
                        json_strings(problem.readable_names), json_strings(problem.shared_with)));
    }
    print("]}\n");
  }

  std::string path_;
  bool finite_ = false;
  bool json_ = false;
};

class SalvageSubcommand : public Subcommand {
 public:
  About about() const override {
    return {"salvage", "Write out the intact tensors of a damaged checkpoint",
            R"(Lists the tensors that are lost. Exits with 1 if the source has any problem, even though DST was written.

Example:
  tensorkeep salvage download/model.ckpt rescued/model.ckpt)"};
  }

  void declare(Arguments& arguments) override {
    arguments.option("SRC", "SRC", source_, "The damaged checkpoint, which is left as it is");
    arguments.option("DST", "DST", destination_, "A V2 prefix, or a .safetensors or .npz file");
    arguments.flag("--force", force_, "Replace DST if it exists");
  }

  int run(const IoOptions& io) override {
    const Salvage result = salvage(source_, destination_, {.io = io, .force = force_});
    std::map<std::string, std::string> readable;
    for (const Problem& problem : result.source.problems) {
      print_problem(problem, false);
      for (std::size_t index = 0; index < problem.readable_names.size(); ++index) {
        readable.emplace(problem.tensors[index], problem.readable_names[index]);
      }
    }
    for (const std::string& name : result.lost) {
      print_line("lost: " + printable(name) + readable_remark(name, readable.contains(name) ? readable[name] : name));
    }
    print_line(fmt::format("Wrote {} of {} ({}) to {}", result.source.intact, counted(result.source.tensors, "tensor"),
                           size_text(result.source.intact_bytes), path_to_print(result.path)));
    print_unchecked(result.source);
    return result.source.problems.empty() ? kExitFine : kExitFailed;
  }

 private:
  std::string source_;
  std::string destination_;
  bool force_ = false;
};

class TidySubcommand : public Subcommand {
 public:
  About about() const override {
    return {"tidy", "Clear what interrupted saves left in a folder, and repair its state file",
            R"(Changes nothing without --apply. It never touches a running save or a whole checkpoint.

Examples:
  tensorkeep tidy run
  tensorkeep tidy run --apply)"};
  }

  void declare(Arguments& arguments) override {
    arguments.option("FOLDER", "FOLDER", folder_, "The training folder");
    arguments.flag("--apply", options_.apply, "Do it, instead of only showing it");
    arguments.option(
        "--older-than", "MINUTES", older_than_,
        fmt::format("A save with no lock, such as TensorFlow's, counts as interrupted after this long (default: {})",
                    options_.older_than_minutes));
  }

  int run(const IoOptions& io) override {
    options_.io = io;
    options_.older_than_minutes = older_than_.value_or(options_.older_than_minutes);
    std::vector<std::vector<std::string>> rows;
    std::uint64_t changes = 0;
    std::uint64_t bytes = 0;
    for (const TidyStep& step : tidy(folder_, options_)) {
      rows.push_back({std::string(tidy_action_name(step.action)), path_to_print(step.path), step.reason});
      changes += step.action == TidyStep::Action::kKeep ? 0 : 1;
      bytes += step.bytes;
    }
    print_table(rows, "lll");
    print_line(changes == 0     ? "Nothing to tidy."
               : options_.apply ? fmt::format("Made {} and freed {}.", counted(changes, "change"), size_text(bytes))
                                : fmt::format("Nothing was changed. --apply would make {} and free {}.",
                                              counted(changes, "change"), size_text(bytes)));
    return kExitFine;
  }

 private:
  std::string folder_;
  std::optional<double> older_than_;
  TidyOptions options_;
};

}  // namespace

void add_repair_subcommands(Subcommands& all) {
  all.push_back(std::make_unique<VerifySubcommand>());
  all.push_back(std::make_unique<SalvageSubcommand>());
  all.push_back(std::make_unique<TidySubcommand>());
}

}  // namespace tensorkeep::cli
