#pragma once

#include <charconv>
#include <string_view>

namespace tensorkeep {

/// What std::from_chars does for a double, which Apple's C++ library lacks. It reads a decimal number, "inf" or "nan"
/// from the start of `text`, whatever the locale, and leaves `value` alone if it fails.
std::from_chars_result parse_double(std::string_view text, double& value);

}  // namespace tensorkeep
