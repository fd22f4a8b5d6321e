#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/convert/name_template.h"
#include "tools/convert/rule_steps.h"

/// Rules files, which say how the tensors of one layout become those of another. docs/convert.md has the syntax.
namespace tensorkeep {

/// One line of a rules file, turned to face the direction in which it is used.
struct Rule {
  /// The file and line, for messages.
  std::string place;
  /// Whether it may match nothing.
  bool is_optional = false;
  /// At least one, each with its pattern. All have the same placeholders.
  std::vector<NameTemplate> sources{};
  std::vector<NamePattern> patterns{};
  /// None if the rule drops what it matches.
  std::vector<NameTemplate> targets{};
  /// They turn as many values as there are sources into as many as there are targets. At most one is a cast.
  std::vector<RuleStep> steps{};
};

/// The rules of `text` that run in the direction asked for. `origin` names the file.
/// Throws an InvalidArgumentError that names the line at fault, or says that no rule runs that way.
std::vector<Rule> parse_rules(std::string_view text, const std::string& origin, bool reverse);

/// The text of a built-in rules file. Throws an InvalidArgumentError that lists the presets.
std::string_view preset_rules(std::string_view name);

/// The names of the presets.
std::vector<std::string> preset_names();

}  // namespace tensorkeep
