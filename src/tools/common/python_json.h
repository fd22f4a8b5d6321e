#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

namespace tensorkeep {

/// Python writes NaN and the infinities into JSON, which has no such words. This gives `text` with null in their place.
inline std::string as_standard_json(std::string_view text) {
  constexpr auto kWords = std::to_array<std::string_view>({"NaN", "Infinity", "-Infinity"});
  std::string standard;
  for (bool is_quoted = false; !text.empty();) {
    const auto* word =
        std::ranges::find_if(kWords, [&](std::string_view one) { return !is_quoted && text.starts_with(one); });
    const std::string_view next = word != kWords.end() ? *word : text.substr(0, text[0] == '\\' ? 2 : 1);
    standard += word != kWords.end() ? "null" : next;
    is_quoted ^= next == "\"";
    text.remove_prefix(next.size());
  }
  return standard;
}

}  // namespace tensorkeep
