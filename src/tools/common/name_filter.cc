#include "tools/common/name_filter.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "core/text.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

/// A name is any bytes. Read as Latin-1, all of them match ".", and text in UTF-8 still matches itself.
RE2::Options name_pattern_options() {
  RE2::Options options(RE2::Latin1);
  options.set_log_errors(false);
  options.set_dot_nl(true);
  return options;
}

}  // namespace

NamePattern::NamePattern(const std::string& expression)
    : compiled_(std::make_shared<RE2>(expression, name_pattern_options())) {
  if (!compiled_->ok()) {
    throw InvalidArgumentError(fmt::format("{} is not a regular expression: {}{}", quote(expression),
                                           compiled_->error(),
                                           expression.starts_with('*') ? "; write '.*' for any text" : ""));
  }
}

std::string NamePattern::escape(const std::string& text) { return RE2::QuoteMeta(text); }

const std::string& NamePattern::expression() const { return compiled_->pattern(); }

bool NamePattern::matches(std::string_view name) const {
  return RE2::FullMatch({name.data(), name.size()}, *compiled_);
}

std::optional<std::map<std::string, std::string>> NamePattern::named_groups(std::string_view name) const {
  if (!matches(name)) {
    return std::nullopt;
  }
  const int count = compiled_->NumberOfCapturingGroups() + 1;
  std::vector<re2::StringPiece> groups(count);
  compiled_->Match({name.data(), name.size()}, 0, name.size(), RE2::ANCHOR_BOTH, groups.data(), count);
  std::map<std::string, std::string> named;
  for (const auto& [group, number] : compiled_->NamedCapturingGroups()) {
    named.emplace(group, std::string(groups[number].begin(), groups[number].end()));
  }
  return named;
}

std::optional<std::string> NamePattern::rewrite(std::string_view name, const std::string& replacement) const {
  std::array<re2::StringPiece, 10> groups;
  const int wanted = RE2::MaxSubmatch(replacement) + 1;
  std::string result;
  if (!compiled_->Match({name.data(), name.size()}, 0, name.size(), RE2::ANCHOR_BOTH, groups.data(), wanted) ||
      !compiled_->Rewrite(&result, replacement, groups.data(), wanted)) {
    return std::nullopt;
  }
  return result;
}

void NamePattern::check_replacement(const std::string& replacement) const {
  std::string why;
  if (!compiled_->CheckRewriteString(replacement, &why)) {
    throw InvalidArgumentError(fmt::format("{} cannot replace {}: {}", quote(replacement), quote(expression()), why));
  }
}

NameFilter::NameFilter(const std::vector<std::string>& include, const std::vector<std::string>& exclude)
    : include_(include.begin(), include.end()), exclude_(exclude.begin(), exclude.end()) {}

bool NameFilter::keeps(std::initializer_list<std::string_view> names) const {
  const auto matches = [&](const NamePattern& pattern) {
    return std::ranges::any_of(names, [&](std::string_view name) { return pattern.matches(name); });
  };
  return (include_.empty() || std::ranges::any_of(include_, matches)) && std::ranges::none_of(exclude_, matches);
}

}  // namespace tensorkeep
