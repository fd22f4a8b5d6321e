#include "tools/common/name_filter.h"

#include <fmt/core.h>
#include <re2/filtered_re2.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <unordered_map>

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

/// RE2 works out which pieces of text each pattern requires, in lower case, and leaves it to us to look for them.
class PatternSet::Prefilter {
 public:
  explicit Prefilter(std::span<const NamePattern> patterns) {
    for (const NamePattern& pattern : patterns) {
      int id = 0;
      filter_.Add(pattern.expression(), name_pattern_options(), &id);
    }
    filter_.Compile(&pieces_);
    for (std::size_t piece = 0; piece < pieces_.size(); ++piece) {
      piece_spelled_.emplace(pieces_[piece], static_cast<int>(piece));
      lengths_.insert(pieces_[piece].size());
    }
  }

  /// In rising order, the patterns whose pieces all occur among `names`.
  std::vector<int> candidates(std::span<const std::string> names) const {
    std::set<int> found;
    for (std::string name : names) {
      std::ranges::transform(name, name.begin(),
                             [](char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; });
      for (const std::size_t length : lengths_) {
        for (std::size_t start = 0; start + length <= name.size(); ++start) {
          if (const auto piece = piece_spelled_.find(std::string_view(name).substr(start, length));
              piece != piece_spelled_.end()) {
            found.insert(piece->second);
          }
        }
      }
    }
    std::vector<int> candidates;
    filter_.AllPotentials({found.begin(), found.end()}, &candidates);
    return candidates;
  }

 private:
  re2::FilteredRE2 filter_{1};
  std::vector<std::string> pieces_;
  std::unordered_map<std::string_view, int> piece_spelled_;
  std::set<std::size_t> lengths_;
};

PatternSet::PatternSet(std::vector<NamePattern> patterns) : patterns_(std::move(patterns)) {
  constexpr std::size_t kMostTriedInTurn = 16;
  if (patterns_.size() > kMostTriedInTurn) {
    prefilter_ = std::make_shared<const Prefilter>(patterns_);
  }
}

std::vector<std::size_t> PatternSet::matching(std::span<const std::string> names) const {
  std::vector<std::size_t> found(prefilter_ ? 0 : patterns_.size());
  std::iota(found.begin(), found.end(), 0);
  if (prefilter_) {
    std::ranges::copy(prefilter_->candidates(names), std::back_inserter(found));
  }
  std::erase_if(found, [&](std::size_t position) {
    return std::ranges::none_of(names, [&](const std::string& name) { return patterns_[position].matches(name); });
  });
  return found;
}

}  // namespace tensorkeep
