#include "tools/convert/name_template.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "core/text.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

/// So that a number and its offset fit in 64 bits.
constexpr int kMostCounterDigits = 18;

bool is_counter_value(std::int64_t value) { return value >= 0 && std::to_string(value).size() <= kMostCounterDigits; }

}  // namespace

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
  const std::string_view head = inside.substr(0, inside.find(':'));
  Part part{true, std::string(head), std::string(inside.substr(std::min(head.size() + 1, inside.size())))};
  if (!head.empty() && std::ranges::all_of(head, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; })) {
    return part;
  }
  const auto counter =
      NamePattern(R"((?P<name>\w+)(?P<offset>[+-]\d{1,9})?(?:%0(?P<width>[1-9]))?)").named_groups(head);
  if (!counter) {
    throw InvalidArgumentError(fmt::format(
        "{} cannot name a placeholder; write {{name}} or {{name:EXPRESSION}}, or to count {{n+1}}, {{n-1}}, "
        "{{n%03}} or {{n+1%03}}",
        quote(head)));
  }
  part.text = counter->at("name");
  part.counts = true;
  part.offset = counter->at("offset").empty() ? 0 : std::stoll(counter->at("offset"));
  part.width = counter->at("width").empty() ? 0 : std::stoi(counter->at("width"));
  return part;
}

std::vector<std::string> NameTemplate::counters() const {
  std::vector<std::string> names;
  for (const Part& part : parts_) {
    if (part.counts) {
      names.push_back(part.text);
    }
  }
  return names;
}

std::string NameTemplate::number_expression(int width) {
  const int fewest = std::max(width, 1);
  return fmt::format(R"([1-9]\d{{{},{}}}|\d{{{}}})", fewest, kMostCounterDigits - 1, fewest);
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
    const std::string expression = part.counts ? number_expression(part.width) : expressions.at(part.text);
    whole += group + NamePattern(expression.empty() ? ".+" : expression).expression() + ")";
  }
  return NamePattern(whole);
}

bool NameTemplate::count_back(Bindings& groups) const {
  return std::ranges::all_of(parts_, [&](const Part& part) {
    if (!part.counts) {
      return true;
    }
    const std::int64_t value = std::stoll(groups.at(part.text)) - part.offset;
    groups[part.text] = std::to_string(value);
    return is_counter_value(value);
  });
}

bool NameTemplate::can_fill(const Bindings& values) const {
  return std::ranges::all_of(parts_, [&](const Part& part) {
    return !part.counts || is_counter_value(std::stoll(values.at(part.text)) + part.offset);
  });
}

std::string NameTemplate::fill(const Bindings& values) const {
  std::string name;
  for (const Part& part : parts_) {
    if (!part.is_placeholder) {
      name += part.text;
    } else if (const auto value = values.find(part.text); value != values.end()) {
      name += part.counts ? fmt::format("{:0{}}", std::stoll(value->second) + part.offset, std::max(part.width, 1))
                          : value->second;
    }
  }
  return name;
}

}  // namespace tensorkeep
