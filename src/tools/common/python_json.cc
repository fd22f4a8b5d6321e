#include "tools/common/python_json.h"

#include <algorithm>
#include <array>
#include <string>

namespace tensorkeep {

std::optional<nlohmann::json> parse_python_json(std::string_view text, bool keeps_non_numbers_as_text) {
  constexpr auto kWords = std::to_array<std::string_view>({"NaN", "Infinity", "-Infinity"});
  constexpr int kDeepest = 200;
  std::string standard;
  int depth = 0;
  for (bool is_quoted = false; !text.empty() && depth <= kDeepest;) {
    const auto* word =
        std::ranges::find_if(kWords, [&](std::string_view one) { return !is_quoted && text.starts_with(one); });
    const std::string_view next = word != kWords.end() ? *word : text.substr(0, text[0] == '\\' ? 2 : 1);
    standard += word == kWords.end()        ? std::string(next)
                : keeps_non_numbers_as_text ? '"' + std::string(next) + '"'
                                            : "null";
    is_quoted ^= next == "\"";
    depth += is_quoted ? 0 : next == "[" || next == "{" ? 1 : next == "]" || next == "}" ? -1 : 0;
    text.remove_prefix(next.size());
  }
  nlohmann::json parsed = nlohmann::json::parse(standard, nullptr, false);
  return parsed.is_discarded() ? std::nullopt : std::optional<nlohmann::json>(std::in_place, std::move(parsed));
}

}  // namespace tensorkeep
