#include "cli/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

namespace tensorkeep::cli {
namespace {

/// The escaped form of `text`, without quotes, or nothing if it is not UTF-8.
std::optional<std::string> json_escaped(std::string_view text) {
  try {
    const std::string quoted = nlohmann::json(text).dump(-1, ' ', true);
    return quoted.substr(1, quoted.size() - 2);
  } catch (const nlohmann::json::type_error&) {
    return std::nullopt;
  }
}

}  // namespace

std::string json_string(std::string_view text) {
  std::optional<std::string> escaped = json_escaped(text);
  for (std::string_view rest = escaped ? "" : text; !rest.empty();) {
    // The first byte of a character says how long it is.
    const auto first = static_cast<unsigned char>(rest[0]);
    const std::string_view character = rest.substr(0, std::max(std::countl_one(first), 1));
    const std::optional<std::string> next = json_escaped(character);
    (escaped ? *escaped : escaped.emplace()) += next.value_or(fmt::format("\\udc{:02x}", first));
    rest.remove_prefix(next ? character.size() : 1);
  }
  return fmt::format("\"{}\"", escaped.value_or(""));
}

std::string json_strings(std::span<const std::string> texts) {
  std::string items;
  for (const std::string& text : texts) {
    items += (items.empty() ? "" : ", ") + json_string(text);
  }
  return fmt::format("[{}]", items);
}

std::string json_number(double value) { return std::isfinite(value) ? fmt::format("{}", value) : "null"; }

}  // namespace tensorkeep::cli
