#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <cstdio>
#include <new>

#include "cli/completion.h"
#include "cli/output.h"
#include "cli/subcommands.h"
#include "cli/terminal.h"
#include "core/text.h"
#include "tensorkeep/error.h"

namespace tensorkeep::cli {
namespace {

constexpr const char* kPathHelp =
    R"(PATH is whatever you have at hand: a prefix such as run/model.ckpt-7, any one file of a
checkpoint, a training folder (meaning its latest checkpoint), a SavedModel, safetensors, a file
of Keras, PyTorch, NumPy or TensorFlow Lite, or an archive with one of these.

Examples:
  tensorkeep ls model.keras                   list the tensors of any weights file
  tensorkeep cat run dense/kernel --slice :2  print the first two rows of a tensor
  tensorkeep verify run/model.ckpt-7          check every tensor, and explain what is wrong
  tensorkeep history run --stats              find where training blew up
  tensorkeep diff last.pt model.safetensors   compare two files of any format
  tensorkeep convert run model.safetensors --strip-optimizer
                                              export the weights of the latest checkpoint

Exit status: 0 fine; 1 a checkpoint is missing, damaged or different, or storage failed;
2 a wrong call. 'tensorkeep SUBCOMMAND --help' describes one subcommand.)";

class ParserArguments : public Arguments {
 public:
  explicit ParserArguments(CLI::App& parser) : parser_(parser) {}

  void flag(const std::string& name, bool& target, const std::string& help) override {
    parser_.add_flag(name, target, help);
  }

  void option(const std::string& name, const std::string& value, std::string& target,
              const std::string& help) override {
    CLI::Option* option = add(name, value, target, help);
    if (const std::vector<std::string> words = choices_in(value); !words.empty()) {
      option->check(CLI::IsMember(words).description(""));
    }
  }

  void option(const std::string& name, const std::string& value, std::optional<double>& target,
              const std::string& help) override {
    add(name, value, target, help);
  }

  void option(const std::string& name, const std::string& value, int& target, const std::string& help) override {
    add(name, value, target, help)->check(CLI::Range(1, INT32_MAX).description(""));
  }

  void option(const std::string& name, const std::string& value, std::vector<std::string>& target,
              const std::string& help) override {
    // A list of strings would have its brackets and commas taken apart, and patterns are full of both.
    CLI::Option* option = parser_.add_option(
        name,
        [&target](const CLI::results_t& values) {
          target = values;
          return true;
        },
        help);
    describe(option, name, value)->take_all();
    if (!name.starts_with('-')) {
      option->expected(1, CLI::detail::expected_max_vector_size)->allow_extra_args();
    }
  }

 private:
  template <typename Target>
  CLI::Option* add(const std::string& name, const std::string& value, Target& target, const std::string& help) {
    return describe(parser_.add_option(name, target, help), name, value);
  }

  static CLI::Option* describe(CLI::Option* option, const std::string& name, const std::string& value) {
    const bool is_positional = !name.starts_with('-');
    return option->required(is_positional)->type_name(is_positional && choices_in(value).empty() ? "" : value);
  }

  CLI::App& parser_;
};

struct CommonArguments {
  int threads = 0;
  bool quiet = false;

  void declare(Arguments& arguments) {
    arguments.option("--threads", "N", threads, "Use at most N threads (default: one per processor)");
    arguments.flag("--quiet", quiet, "Draw no progress bar");
  }
};

Subcommands all_subcommands() {
  Subcommands all;
  add_ls_subcommand(all);
  add_repair_subcommands(all);
  add_cat_subcommand(all);
  add_tree_subcommand(all);
  add_convert_subcommand(all);
  add_arithmetic_subcommands(all);
  add_history_subcommands(all);
  return all;
}

int parse_and_run(std::vector<std::string> arguments) {
  if (!arguments.empty() && arguments[0] == "help") {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  CLI::App parser("Reads, checks and converts checkpoints and weights files, with no framework installed.",
                  "tensorkeep");
  parser.set_version_flag("--version", "tensorkeep " TENSORKEEP_VERSION, "Print the version and exit");
  parser.require_subcommand(0, 1);
  parser.get_formatter()->label("REQUIRED", "");
  parser.footer(kPathHelp);

  CommonArguments common;
  ParserArguments before_subcommand(parser);
  common.declare(before_subcommand);
  Subcommands subcommands = all_subcommands();
  add_completion_subcommand(subcommands, [&](Arguments& declared) { common.declare(declared); });
  for (const auto& subcommand : subcommands) {
    const Subcommand::About about = subcommand->about();
    ParserArguments declared(*parser.add_subcommand(about.name, about.summary)->footer(about.footer));
    subcommand->declare(declared);
    common.declare(declared);
  }

  try {
    parser.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    parser.exit(request, text, text);
    print(text.str());
    return kExitFine;
  } catch (const CLI::ParseError& error) {
    const std::string chosen = parser.get_subcommands().empty() ? "" : parser.get_subcommands()[0]->get_name() + " ";
    if (chosen.empty() && !arguments[0].starts_with('-')) {
      std::vector<std::string_view> names;
      for (const CLI::App* known : parser.get_subcommands(nullptr)) {
        names.push_back(known->get_name());
      }
      throw InvalidArgumentError("there is no subcommand " + quote(arguments[0]) + suggest_names(arguments[0], names) +
                                 "\nSee 'tensorkeep --help'.");
    }
    throw InvalidArgumentError(std::string(error.what()) + "\nSee 'tensorkeep " + chosen + "--help'.");
  }
  for (const auto& subcommand : subcommands) {
    if (parser.got_subcommand(subcommand->about().name)) {
      return subcommand->run(terminal_io_options(common.threads, common.quiet));
    }
  }
  std::fputs(parser.help().c_str(), stderr);
  return kExitWrongCall;
}

int report_failure(const std::string& message, int status) {
  clear_progress_bar();
  std::fflush(stdout);
  std::fputs(("tensorkeep: " + message + '\n').c_str(), stderr);
  return status;
}

}  // namespace

int run(const std::vector<std::string>& arguments) {
  constexpr int kKilledBySignal = 128;
  const StopRequests stop_requests;
  try {
    const int status = parse_and_run(arguments);
    clear_progress_bar();
    flush_output();
    return status;
  } catch (const Stopped& stopped) {
    return stopped.signal == SIGPIPE ? kKilledBySignal + SIGPIPE
                                     : report_failure("interrupted", kKilledBySignal + stopped.signal);
  } catch (const InvalidArgumentError& error) {
    return report_failure(error.what(), kExitWrongCall);
  } catch (const Error& error) {
    return report_failure(error.what(), kExitFailed);
  } catch (const std::bad_alloc&) {
    return report_failure("out of memory", kExitFailed);
  }
}

}  // namespace tensorkeep::cli
