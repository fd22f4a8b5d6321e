#include "tools/convert/name_template.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "core/text.h"
#include "tensorkeep/error.h"

namespace tensorkeep {

std::size_t template_unit_length(std::string_view text) {
  int depth = 0;
  for (std::size_t length = 0; length < text.size();) {
    const char c = text[length];
    depth += c == '{' ? 1 : c == '}' ? -1 : 0;
    length += c == '\\' ? 2 : 1;
    if (depth <= 0) {
      return std::min(length, text.size());
    }
  }
  throw InvalidArgumentError(fmt::format("the brace that starts {} is not closed", quote(text)));
}

NameTemplate::NameTemplate(std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view unit = rest.substr(0, template_unit_length(rest));
    rest.remove_prefix(unit.size());
    if (unit[0] == '{') {
      parts_.push_back(parse_placeholder(unit.substr(1, unit.size() - 2)));
      continue;
    }
    if (unit[0] == '}' || (unit[0] == '\\' && std::isalnum(static_cast<unsigned char>(unit.back())) != 0)) {
      throw InvalidArgumentError(fmt::format(
          "{} is out of place in {}; a rule's names are plain text with placeholders such as {{n}} or {{n:\\d+}}",
          quote(unit), quote(text)));
    }
    if (parts_.empty() || parts_.back().is_placeholder) {
      parts_.emplace_back();
    }
    parts_.back().text += unit.back();
  }
}

NameTemplate::Part NameTemplate::parse_placeholder(std::string_view inside) {
  const std::string_view name = inside.substr(0, inside.find(':'));
  if (name.empty() || !std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; })) {
    throw InvalidArgumentError(
        fmt::format("{} cannot name a placeholder; write {{name}} or {{name:EXPRESSION}}", quote(name)));
  }
  return {true, std::string(name), std::string(inside.substr(std::min(name.size() + 1, inside.size())))};
}

void NameTemplate::add_placeholders_to(Bindings& expressions) const {
  for (const Part& part : parts_) {
    if (!part.is_placeholder) {
      continue;
    }
    std::string& known = expressions[part.text];
    if (!known.empty() && !part.expression.empty() && known != part.expression) {
      throw InvalidArgumentError(fmt::format("{{{}}} is given two different expressions", part.text));
    }
    known = known.empty() ? part.expression : known;
  }
}

NamePattern NameTemplate::pattern(const Bindings& expressions) const {
  std::string whole;
  for (const Part& part : parts_) {
    if (!part.is_placeholder) {
      whole += NamePattern::escape(part.text);
      continue;
    }
    const std::string group = fmt::format("(?P<{}>", part.text);
    if (whole.find(group) != std::string::npos) {
      throw InvalidArgumentError(fmt::format("{{{}}} cannot be matched twice in one name", part.text));
    }
    const std::string& expression = expressions.at(part.text);
    whole += group + NamePattern(expression.empty() ? ".+" : expression).expression() + ")";
  }
  return NamePattern(whole);
}

std::string NameTemplate::fill(const Bindings& values) const {
  std::string name;
  for (const Part& part : parts_) {
    if (!part.is_placeholder) {
      name += part.text;
    } else if (const auto value = values.find(part.text); value != values.end()) {
      name += value->second;
    }
  }
  return name;
}

}  // namespace tensorkeep
