#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace re2 {
class RE2;
}

namespace tensorkeep {

/// A regular expression, in RE2's syntax, that has to match the whole of a tensor's name. Copies are cheap.
class NamePattern {
 public:
  /// Throws InvalidArgumentError if `expression` is malformed.
  explicit NamePattern(const std::string& expression);

  /// An expression that matches just `text`.
  static std::string escape(const std::string& text);

  const std::string& expression() const;

  bool matches(std::string_view name) const;

  /// If `name` matches, the text of each named group.
  std::optional<std::map<std::string, std::string>> named_groups(std::string_view name) const;

  /// If `name` matches, `replacement` with \0 to \9 standing for the groups and \\ for a backslash.
  std::optional<std::string> rewrite(std::string_view name, const std::string& replacement) const;

  /// Throws InvalidArgumentError unless `rewrite` can use `replacement`.
  void check_replacement(const std::string& replacement) const;

 private:
  std::shared_ptr<const re2::RE2> compiled_;
};

/// Any number of patterns. It finds the few that a name could match by the plain text that each requires, so that the
/// time for one name hardly grows with their number.
class PatternSet {
 public:
  explicit PatternSet(std::vector<NamePattern> patterns);
  /// Throws InvalidArgumentError if an expression is malformed.
  explicit PatternSet(const std::vector<std::string>& expressions)
      : PatternSet(std::vector<NamePattern>(expressions.begin(), expressions.end())) {}

  bool empty() const { return patterns_.empty(); }
  std::size_t size() const { return patterns_.size(); }
  const NamePattern& operator[](std::size_t position) const { return patterns_[position]; }

  /// The positions of the patterns that match any of `names`, in rising order.
  std::vector<std::size_t> matching(std::span<const std::string> names) const;

 private:
  class Prefilter;

  std::vector<NamePattern> patterns_;
  /// Null where it is as fast to try them all.
  std::shared_ptr<const Prefilter> prefilter_;
};

/// Chooses the names that match any of `include`, or all if there is none, and none of `exclude`.
class NameFilter {
 public:
  NameFilter(const std::vector<std::string>& include, const std::vector<std::string>& exclude)
      : include_(include), exclude_(exclude) {}

  bool keeps_all() const { return include_.empty() && exclude_.empty(); }

  /// For something that goes by several names: a pattern matches it if it matches any of them.
  bool keeps(std::span<const std::string> names) const {
    return (include_.empty() || !include_.matching(names).empty()) && exclude_.matching(names).empty();
  }

 private:
  PatternSet include_;
  PatternSet exclude_;
};

}  // namespace tensorkeep
