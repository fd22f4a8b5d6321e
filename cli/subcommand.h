#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/options.h"

namespace tensorkeep::cli {

constexpr int kExitFine = 0;
constexpr int kExitFailed = 1;
constexpr int kExitWrongCall = 2;

/// Receives the declarations of one subcommand's arguments. It keeps the parser, which is slow to compile, in one file.
/// A name with no leading dash is a positional argument, and required. Targets must outlive the parse.
class Arguments {
 public:
  virtual ~Arguments() = default;

  virtual void flag(const std::string& name, bool& target, const std::string& help) = 0;

  /// `value` names the value in the help, as in "--cast DTYPE". In lower case, as in "v1|v2", it lists the words
  /// allowed.
  virtual void option(const std::string& name, const std::string& value, std::string& target,
                      const std::string& help) = 0;
  virtual void option(const std::string& name, const std::string& value, std::optional<double>& target,
                      const std::string& help) = 0;
  /// A whole number from 1 up. The target is left as it is when the option is absent.
  virtual void option(const std::string& name, const std::string& value, int& target, const std::string& help) = 0;
  /// May be given many times, with one value each. As a positional argument, takes all that are left.
  virtual void option(const std::string& name, const std::string& value, std::vector<std::string>& target,
                      const std::string& help) = 0;
};

inline void declare_name_filters(Arguments& arguments, std::vector<std::string>& include,
                                 std::vector<std::string>& exclude) {
  arguments.option("--include", "RE", include, "Only tensors whose whole name matches; may be repeated");
  arguments.option("--exclude", "RE", exclude, "Leave out tensors whose whole name matches; may be repeated");
}

/// One verb of the command. It parses, calls the library and prints; errors are left to propagate.
class Subcommand {
 public:
  struct About {
    std::string name;
    /// One line, for the list of subcommands.
    std::string summary;
    /// Examples and details, for the end of its own help.
    std::string footer;
  };

  virtual ~Subcommand() = default;

  virtual About about() const = 0;
  virtual void declare(Arguments& arguments) = 0;

  /// `io` carries the thread count, the progress bar, cancellation and warnings. Returns the exit status.
  virtual int run(const IoOptions& io) = 0;
};

}  // namespace tensorkeep::cli
