#include "tools/convert/rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "core/errors.h"
#include "core/text.h"

namespace tensorkeep {
namespace {

using RuleWords = std::span<const std::string>;

constexpr std::string_view kDropWord = "(drop)";

/// Spaces part words and a '|' is one, except within braces or after a backslash. A word that starts with '#' starts a
/// comment.
std::vector<std::string> split_rule_line(std::string_view line) {
  std::vector<std::string> words(1);
  while (!line.empty() && !(line[0] == '#' && words.back().empty())) {
    const std::string_view unit = line.substr(0, template_unit_length(line));
    line.remove_prefix(unit.size());
    if (unit == "|") {
      words.insert(words.end(), {"|", ""});
    } else if (unit != " " && unit != "\t") {
      words.back() += unit;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  std::erase(words, "");
  return words;
}

bool is_arrow(const std::string& word) { return word == "->" || word == "<-" || word == "<->"; }

std::vector<NameTemplate> parse_rule_side(RuleWords words) {
  if (words.empty() || (words.size() > 1 && std::ranges::count(words, kDropWord) > 0)) {
    throw InvalidArgumentError(fmt::format("each side of the arrow needs names, or just {}", kDropWord));
  }
  return words[0] == kDropWord ? std::vector<NameTemplate>() : std::vector<NameTemplate>(words.begin(), words.end());
}

/// `words` start at a '|', if there are any.
std::vector<RuleStep> parse_rule_steps(RuleWords words, bool reverse) {
  std::vector<RuleStep> steps;
  while (!words.empty()) {
    const auto end = std::find(words.begin() + 1, words.end(), "|");
    const RuleStep step = RuleStep::parse({words.begin() + 1, end});
    steps.insert(reverse ? steps.begin() : steps.end(), reverse ? step.inverse() : step);
    words = {end, words.end()};
  }
  return steps;
}

void require_matching_counts(const Rule& rule) {
  std::size_t count = rule.sources.size();
  for (const RuleStep& step : rule.steps) {
    const bool joins = step.kind == RuleStep::Kind::kConcatenate;
    if (!joins && step.kind != RuleStep::Kind::kSplit) {
      continue;
    }
    const std::size_t parts = joins ? count : rule.targets.size();
    if ((!joins && count != 1) || (step.numbers.size() != 1 && step.numbers.size() != parts + 1)) {
      throw InvalidArgumentError(fmt::format("'{}' does not fit the number of names", step.to_string()));
    }
    count = joins ? 1 : parts;
  }
  if (rule.targets.empty() ? !rule.steps.empty() : count != rule.targets.size()) {
    throw InvalidArgumentError(rule.targets.empty()
                                   ? "what is dropped needs no steps"
                                   : fmt::format("it makes {} but has {} for the result; add a concatenate or a split",
                                                 counted(count, "tensor"), counted(rule.targets.size(), "name")));
  }
  if (std::ranges::count(rule.steps, RuleStep::Kind::kCast, &RuleStep::kind) > 1) {
    throw InvalidArgumentError("it has more than one cast");
  }
}

NameTemplate::Bindings placeholders_of(std::span<const NameTemplate> names) {
  NameTemplate::Bindings expressions;
  for (const NameTemplate& name : names) {
    name.add_placeholders_to(expressions);
  }
  return expressions;
}

/// An expression holds for its placeholder throughout the rule.
void compile_rule_patterns(Rule& rule) {
  std::vector<NameTemplate> all = rule.sources;
  all.insert(all.end(), rule.targets.begin(), rule.targets.end());
  const NameTemplate::Bindings expressions = placeholders_of(all);
  const NameTemplate::Bindings matched = placeholders_of(rule.sources);
  for (const NameTemplate& source : rule.sources) {
    if (placeholders_of({&source, 1}).size() != matched.size()) {
      throw InvalidArgumentError("the names that are taken together must all have the same placeholders");
    }
    rule.patterns.push_back(source.pattern(expressions));
  }
  for (const auto& [name, expression] : expressions) {
    if (!matched.contains(name) && (expression.empty() || !NamePattern(expression).matches(""))) {
      throw InvalidArgumentError(fmt::format("{{{}}} is not on the other side, so it has no value", name));
    }
  }
}

/// Nothing if the rule runs only the other way. It is checked all the same.
std::optional<Rule> parse_rule(RuleWords words, bool reverse) {
  const auto names_end = std::ranges::find(words, "|");
  const auto arrow = std::find_if(words.begin(), names_end, is_arrow);
  if (std::count_if(words.begin(), names_end, is_arrow) != 1) {
    throw InvalidArgumentError("a rule needs one arrow (->, <- or <->) between its names, with spaces around it");
  }
  const bool faces_left = *arrow == "<-" || (*arrow == "<->" && reverse);
  Rule rule{.place = {}, .sources = parse_rule_side({words.begin(), arrow})};
  rule.targets = parse_rule_side({arrow + 1, names_end});
  if (rule.sources.empty() ? *arrow != "<-" || rule.targets.empty() : rule.targets.empty() && *arrow != "->") {
    throw InvalidArgumentError(fmt::format("the arrow must point from a name to {}", kDropWord));
  }
  if (faces_left) {
    std::swap(rule.sources, rule.targets);
  }
  // Steps read from left to right in a rule that runs both ways, and along the arrow in one that does not.
  rule.steps = parse_rule_steps({names_end, words.end()}, faces_left && *arrow == "<->");
  require_matching_counts(rule);
  compile_rule_patterns(rule);
  return faces_left == reverse ? std::optional(std::move(rule)) : std::nullopt;
}

}  // namespace

std::vector<Rule> parse_rules(std::string_view text, const std::string& origin, bool reverse) {
  if (text.find('\0') != std::string_view::npos) {
    throw InvalidArgumentError(fmt::format("{}: it is not UTF-8 text; if it is UTF-16, save it as UTF-8", origin));
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  text.remove_prefix(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);

  std::vector<Rule> rules;
  bool are_optional = false;
  std::size_t number = 0;
  for (std::string_view line : split_at(text, text.find('\n') == std::string_view::npos ? '\r' : '\n')) {
    line = line.substr(0, line.find_last_not_of('\r') + 1);
    std::string place = fmt::format("{}, line {}", origin, ++number);
    with_context([&] { return place; },
                 [&] {
                   const std::vector<std::string> words = split_rule_line(line);
                   if (words == std::vector<std::string>{"optional"}) {
                     are_optional = true;
                   } else if (std::optional<Rule> rule = words.empty() ? std::nullopt : parse_rule(words, reverse)) {
                     rule->place = place;
                     rule->is_optional = are_optional;
                     rules.push_back(std::move(*rule));
                   }
                 });
  }
  if (rules.empty()) {
    throw InvalidArgumentError(
        fmt::format("{}: it has no rule with the arrow {} or <->", origin, reverse ? "<-" : "->"));
  }
  return rules;
}

}  // namespace tensorkeep
