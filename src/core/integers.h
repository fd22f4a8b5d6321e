#pragma once

#include <charconv>
#include <concepts>
#include <optional>
#include <string_view>

namespace tensorkeep {

/// The number that all of `text` spells in decimal digits, after a minus sign if `Integer` is signed. Nothing if `text`
/// is empty, holds anything else, or is beyond the range of `Integer`.
template <std::integral Integer>
std::optional<Integer> parse_integer(std::string_view text) {
  Integer value = 0;
  const char* end = text.data() + text.size();
  const std::from_chars_result parsed = std::from_chars(text.data(), end, value);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional(value) : std::nullopt;
}

}  // namespace tensorkeep
