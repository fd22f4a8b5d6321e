#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

namespace tensorkeep {

/// Parses JSON that Python wrote, which may hold NaN and the infinities: these become null, or if asked for, text.
/// Nothing if it is malformed or is nested more than 200 deep.
std::optional<nlohmann::json> parse_python_json(std::string_view text, bool keeps_non_numbers_as_text = false);

}  // namespace tensorkeep
