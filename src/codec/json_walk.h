#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

/// Just enough JSON for indexes and configs. No tree is built, so a repeated key is seen and memory stays small.
namespace tensorkeep::format {

/// One value, as it is met: an object or an array comes before what it holds.
struct JsonValue {
  enum class Kind { kObject, kArray, kText, kWholeNumber, kNull, kOther };

  Kind kind = Kind::kOther;
  /// The keys that lead to it from the outermost value, with an empty one for each array.
  std::span<const std::string> path{};
  std::string_view text{};
  std::uint64_t number = 0;
  /// For true and false, whose kind is kOther.
  std::optional<bool> truth{};
};

/// Passes every value of `json` to `visit`. Throws CorruptError if it is malformed or absurdly deep.
void walk_json(std::string_view json, const std::function<void(const JsonValue&)>& visit);

/// `text`, which must be UTF-8, as a JSON string.
std::string json_string(std::string_view text);

bool is_utf8(std::string_view text);

}  // namespace tensorkeep::format
