#pragma once

#include <span>
#include <string>
#include <string_view>

/// JSON values as text, for output that is printed as it is made.
namespace tensorkeep::cli {

/// In ASCII. A byte that is not UTF-8 becomes the lone surrogate that Python's "surrogateescape" turns back into it, so
/// that different names stay different.
std::string json_string(std::string_view text);

std::string json_strings(std::span<const std::string> texts);

/// `null` for NaN and the infinities, which JSON lacks.
std::string json_number(double value);

}  // namespace tensorkeep::cli
