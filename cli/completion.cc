#include "cli/completion.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/output.h"
#include "core/text.h"

namespace tensorkeep::cli {
namespace {

/// The script offers options after a dash and listed words after their option, and otherwise leaves it to file names.
constexpr std::string_view kBashScript = R"sh(_tensorkeep() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD-1]}} words=""
  if ((COMP_CWORD == 1)); then
    words="{}--help --version"
  else
    case "${{COMP_WORDS[1]}} $previous $current" in
{}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}}
complete -o default -F _tensorkeep tensorkeep
)sh";

/// Turns the declarations of one subcommand into branches of that script's `case`.
class BashBranches : public Arguments {
 public:
  explicit BashBranches(std::string subcommand) : subcommand_(std::move(subcommand)) {}

  void flag(const std::string& name, bool& /*target*/, const std::string& /*help*/) override { add(name, ""); }
  void option(const std::string& name, const std::string& value, std::string& /*target*/,
              const std::string& /*help*/) override {
    add(name, value);
  }
  void option(const std::string& name, const std::string& value, std::optional<double>& /*target*/,
              const std::string& /*help*/) override {
    add(name, value);
  }
  void option(const std::string& name, const std::string& value, int& /*target*/,
              const std::string& /*help*/) override {
    add(name, value);
  }
  void option(const std::string& name, const std::string& value, std::vector<std::string>& /*target*/,
              const std::string& /*help*/) override {
    add(name, value);
  }

  std::string text() const {
    return branches_ + fmt::format("      \"{} \"*\" -\"*) words=\"{}--help\" ;;\n", subcommand_, options_);
  }

 private:
  void add(const std::string& names, const std::string& value) {
    for (const std::string_view name : split_at(names, ',')) {
      const bool is_option = name.starts_with('-');
      options_ += is_option ? fmt::format("{} ", name) : "";
      if (const std::vector<std::string> words = choices_in(value); !words.empty()) {
        branches_ += fmt::format("      \"{} {} \"*) words=\"{}\" ;;\n", subcommand_, is_option ? name : subcommand_,
                                 fmt::join(words, " "));
      }
    }
  }

  std::string subcommand_;
  std::string options_;
  std::string branches_;
};

class CompletionSubcommand : public Subcommand {
 public:
  CompletionSubcommand(const Subcommands& all, std::function<void(Arguments&)> declare_common)
      : all_(all), declare_common_(std::move(declare_common)) {}

  About about() const override {
    return {"completion", "Print a script that completes subcommands and options in a shell",
            "Example, for ~/.bashrc:\n  source <(tensorkeep completion bash)"};
  }

  void declare(Arguments& arguments) override { arguments.option("SHELL", "bash", shell_, "The shell"); }

  int run(const IoOptions& /*io*/) override {
    std::string names;
    std::string branches;
    for (const auto& subcommand : all_) {
      BashBranches declared(subcommand->about().name);
      subcommand->declare(declared);
      declare_common_(declared);
      names += subcommand->about().name + ' ';
      branches += declared.text();
    }
    print(fmt::format(kBashScript, names, branches));
    return kExitFine;
  }

 private:
  const Subcommands& all_;
  std::function<void(Arguments&)> declare_common_;
  std::string shell_;
};

}  // namespace

std::vector<std::string> choices_in(const std::string& value) {
  const std::vector<std::string_view> words = split_at(value, '|');
  const bool restricts = words.size() > 1 || (!value.empty() && value[0] >= 'a' && value[0] <= 'z');
  return restricts ? std::vector<std::string>(words.begin(), words.end()) : std::vector<std::string>();
}

void add_completion_subcommand(Subcommands& all, std::function<void(Arguments&)> declare_common) {
  all.push_back(std::make_unique<CompletionSubcommand>(all, std::move(declare_common)));
}

}  // namespace tensorkeep::cli
