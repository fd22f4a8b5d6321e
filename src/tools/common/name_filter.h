#pragma once

#include <map>
#include <memory>
#include <optional>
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

/// Chooses the names that match any of `include`, or all if there is none, and none of `exclude`.
class NameFilter {
 public:
  NameFilter(const std::vector<std::string>& include, const std::vector<std::string>& exclude);

  bool keeps(std::string_view name) const { return keeps(std::initializer_list<std::string_view>{name}); }

  /// For something that goes by several names: a pattern matches it if it matches any of them.
  bool keeps(std::initializer_list<std::string_view> names) const;

 private:
  std::vector<NamePattern> include_;
  std::vector<NamePattern> exclude_;
};

}  // namespace tensorkeep
