#include "tools/convert/rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "core/errors.h"
#include "core/text.h"

namespace tensorkeep {
namespace {

using RuleWords = std::span<const std::string>;

constexpr std::string_view kDropWord = "(drop)";
/// It is special only in a rule that makes a constant, and otherwise a name like any other.
constexpr std::string_view kNoneWord = "(none)";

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

bool is_arrow(std::string_view word) { return word == "->" || word == "<-" || word == "<->"; }

std::vector<NameTemplate> parse_rule_side(RuleWords words) {
  if (words.empty() || (words.size() > 1 && std::ranges::count(words, kDropWord) > 0)) {
    throw InvalidArgumentError(fmt::format("each side of the arrow needs names, or just {}", kDropWord));
  }
  return words[0] == kDropWord ? std::vector<NameTemplate>() : std::vector<NameTemplate>(words.begin(), words.end());
}

/// `words` start at a '|', if there are any.
std::vector<RuleStep> parse_rule_steps(RuleWords words) {
  std::vector<RuleStep> steps;
  while (!words.empty()) {
    const auto end = std::find(words.begin() + 1, words.end(), "|");
    if (steps.emplace_back(RuleStep::parse({words.begin() + 1, end})).shares_sources() && steps.size() > 1) {
      throw InvalidArgumentError(fmt::format("'{}' must be the first step", steps.back().to_string()));
    }
    words = {end, words.end()};
  }
  return steps;
}

void require_matching_counts(const Rule& rule) {
  std::size_t count = std::max<std::size_t>(rule.sources.size(), 1);
  for (const RuleStep& step : rule.steps) {
    if (step.is_sum() && std::exchange(count, 1) < 2) {
      throw InvalidArgumentError(fmt::format("'{}' needs two tensors or more", step.to_string()));
    }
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
  NameTemplate::Bindings expressions = placeholders_of(all);
  for (const NameTemplate& name : all) {
    for (const std::string& counter : name.counters()) {
      const std::string& expression = expressions.at(counter);
      rule.counters.emplace(counter, expression.empty() ? std::nullopt : std::optional(NamePattern(expression)));
    }
  }
  for (const auto& counter : rule.counters) {
    expressions[counter.first] = NameTemplate::number_expression(0);
  }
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

std::optional<double> constant_of(const Rule& rule) {
  return rule.steps.empty() ? std::nullopt : rule.steps[0].constant();
}

/// Also takes away a source that stands for none.
void check_constant_rule(Rule& rule, RuleWords from, RuleWords to) {
  if (from.size() != 1 || std::ranges::count(to, kNoneWord) > 0) {
    throw InvalidArgumentError(
        fmt::format("the arrow of '{}' must point from one name or from {}", rule.steps[0].to_string(), kNoneWord));
  }
  if (from[0] == kNoneWord) {
    rule.sources.clear();
  }
  if (rule.sources.empty() && !rule.steps[0].dtype) {
    throw InvalidArgumentError(
        fmt::format("with no source to take after, write this step as: {} DTYPE [SIZE...]", rule.steps[0].to_string()));
  }
}

void turn_around(Rule& rule) {
  std::swap(rule.sources, rule.targets);
  rule.undone_constant = constant_of(rule);
  if (rule.undone_constant) {
    rule.targets.clear();
    rule.steps.clear();
  }
  std::ranges::reverse(rule.steps);
  std::ranges::transform(rule.steps, rule.steps.begin(), &RuleStep::inverse);
}

/// Nothing if the rule runs only the other way. It is checked all the same.
std::optional<Rule> parse_rule(RuleWords words, bool reverse) {
  const auto names_end = std::ranges::find(words, "|");
  const auto arrow = std::find_if(words.begin(), names_end, is_arrow);
  if (std::count_if(words.begin(), names_end, is_arrow) != 1) {
    throw InvalidArgumentError("a rule needs one arrow (->, <- or <->) between its names, with spaces around it");
  }
  // Steps read from left to right in a rule that runs both ways, and along the arrow in one that does not.
  RuleWords from(words.begin(), arrow);
  RuleWords to(arrow + 1, names_end);
  if (*arrow == "<-") {
    std::swap(from, to);
  }
  Rule rule{.place = {}, .sources = parse_rule_side(from), .targets = parse_rule_side(to)};
  if (rule.sources.empty() || (rule.targets.empty() && *arrow == "<->")) {
    throw InvalidArgumentError(fmt::format("the arrow must point from a name to {}", kDropWord));
  }
  rule.steps = parse_rule_steps({names_end, words.end()});
  if (constant_of(rule)) {
    check_constant_rule(rule, from, to);
  }
  const bool faces_left = *arrow == "<-" || (*arrow == "<->" && reverse);
  if (faces_left && *arrow == "<->") {
    turn_around(rule);
  }
  require_matching_counts(rule);
  compile_rule_patterns(rule);
  return faces_left == reverse ? std::optional(std::move(rule)) : std::nullopt;
}

}  // namespace

std::optional<NameTemplate::Bindings> Rule::match(std::size_t position, std::string_view name) const {
  std::optional<NameTemplate::Bindings> values = patterns[position].named_groups(name);
  if (!values || counters.empty()) {
    return values;
  }
  const auto can_fill = [&](const NameTemplate& other) { return other.can_fill(*values); };
  const auto is_within_limit = [&](const auto& counter) {
    return !counter.second || counter.second->matches(values->at(counter.first));
  };
  const bool fits = sources[position].count_back(*values) && std::ranges::all_of(counters, is_within_limit) &&
                    std::ranges::all_of(sources, can_fill) && std::ranges::all_of(targets, can_fill);
  return fits ? values : std::nullopt;
}

std::string quote_rule_name(std::string_view name) {
  if (name.empty() || name.find_first_of(std::string_view("\n\r\0", 3)) != std::string_view::npos) {
    throw InvalidArgumentError(fmt::format("a rules file cannot spell the name {}", quote(name)));
  }
  std::string word = is_arrow(name) || name == kDropWord || name == kNoneWord ? "\\" : "";
  for (const char c : name) {
    word.append(std::string_view(" \t{}|#\\").find(c) == std::string_view::npos ? 0 : 1, '\\').push_back(c);
  }
  return word;
}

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
