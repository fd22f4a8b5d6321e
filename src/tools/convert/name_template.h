#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tools/common/name_filter.h"

namespace tensorkeep {

/// A name with placeholders, such as `layer_{n:\d+}/kernel`. Unlike a regular expression, it can both be matched and be
/// filled in, which lets a rule run in either direction.
///
/// A placeholder may count, as `{n+1}` and `{n%03}` do. Its value is then a whole number in plain decimal digits.
class NameTemplate {
 public:
  /// By placeholder: the text that it stands for, or the regular expression that limits it.
  using Bindings = std::map<std::string, std::string>;

  /// Outside braces, a backslash makes the next character plain. Throws InvalidArgumentError if `text` is malformed.
  explicit NameTemplate(std::string_view text);

  /// Adds its placeholders, each with its expression or "". Throws InvalidArgumentError if one already has another.
  void add_placeholders_to(Bindings& expressions) const;

  /// The names of its placeholders that count.
  std::vector<std::string> counters() const;

  /// An expression for the one way to write a number with at least `width` digits.
  static std::string number_expression(int width);

  /// A pattern with a named group for each placeholder. One with no expression matches any text but the empty one.
  NamePattern pattern(const Bindings& expressions) const;

  /// Turns what the groups of its pattern matched into the values of the placeholders. False if one is negative.
  bool count_back(Bindings& groups) const;

  /// Whether each number that it would be filled with can be written, and matched again.
  bool can_fill(const Bindings& values) const;

  /// A placeholder with no value is left out.
  std::string fill(const Bindings& values) const;

 private:
  struct Part {
    bool is_placeholder = false;
    /// Plain text, or the placeholder's name.
    std::string text{};
    std::string expression{};
    /// If it counts: what is added to its value, and to how many digits the result is padded.
    bool counts = false;
    std::int64_t offset = 0;
    int width = 0;
  };

  static Part parse_placeholder(std::string_view inside);

  std::vector<Part> parts_;
};

/// The length of the character, escape or pair of braces at the start of the non-empty `text`.
/// Throws InvalidArgumentError for a brace that is not closed.
std::size_t template_unit_length(std::string_view text);

}  // namespace tensorkeep
