#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/convert/name_template.h"
#include "tools/convert/rule_steps.h"

/// Rules files, which say how the tensors of one layout become those of another. docs/rules.md has the syntax.
namespace tensorkeep {

/// One line of a rules file, turned to face the direction in which it is used.
struct Rule {
  /// The file and line, for messages.
  std::string place;
  /// Whether it may match nothing.
  bool is_optional = false;
  /// Each has its pattern, and all have the same placeholders. There are none if it makes a constant from nothing.
  std::vector<NameTemplate> sources{};
  std::vector<NamePattern> patterns{};
  /// None if the rule drops what it matches.
  std::vector<NameTemplate> targets{};
  /// They turn as many values as there are sources into as many as there are targets. At most one is a cast.
  std::vector<RuleStep> steps{};
  /// If it is the reverse of a rule that makes a constant: the number that its sources should still hold. It has no
  /// targets then.
  std::optional<double> undone_constant{};
  /// By placeholder that counts, the expression that limits its number, if it has one.
  std::map<std::string, std::optional<NamePattern>> counters{};

  /// Whether other rules may use its sources too.
  bool shares_sources() const { return !steps.empty() && steps[0].shares_sources(); }

  /// The values of the placeholders, if `name` matches the source at `position` and every name can be filled in.
  std::optional<NameTemplate::Bindings> match(std::size_t position, std::string_view name) const;
};

/// The rules of `text` that run in the direction asked for. `origin` names the file.
/// Throws an InvalidArgumentError that names the line at fault, or says that no rule runs that way.
std::vector<Rule> parse_rules(std::string_view text, const std::string& origin, bool reverse);

/// `name` as the word of a rule that stands for just that name. Throws InvalidArgumentError if it is empty or holds a
/// line break or a NUL, which a rules file cannot spell.
std::string quote_rule_name(std::string_view name);

/// The text of a built-in rules file. Throws an InvalidArgumentError that lists the presets.
std::string_view preset_rules(std::string_view name);

/// The names of the presets.
std::vector<std::string> preset_names();

}  // namespace tensorkeep
