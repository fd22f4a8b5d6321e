#include "formats/file_names.h"

#include <fmt/core.h>

#include "core/integers.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kDataInfix = ".data";
constexpr std::string_view kAnyShard = "?????";
constexpr std::string_view kShardTail = "-00000-of-00000";

std::optional<int> parse_digits(std::string_view digits) { return parse_integer<unsigned>(digits); }

/// Splits `P-00001-of-00004`, or with `is_pattern` `P-?????-of-00004`.
std::optional<ShardName> parse_shard_tail(std::string_view path, bool is_pattern) {
  if (path.size() < kShardTail.size()) {
    return std::nullopt;
  }
  const std::string_view tail = path.substr(path.size() - kShardTail.size());
  const std::string_view shard_text = tail.substr(1, 5);
  const std::optional<int> shard = is_pattern ? 0 : parse_digits(shard_text);
  const std::optional<int> count = parse_digits(tail.substr(10));
  if (tail[0] != '-' || tail.substr(6, 4) != "-of-" || (is_pattern && shard_text != kAnyShard) || !shard || !count ||
      *count == 0) {
    return std::nullopt;
  }
  return ShardName{std::string(path.substr(0, path.size() - tail.size())), *shard, *count};
}

}  // namespace

std::string index_path(std::string_view prefix) { return std::string(prefix).append(kIndexSuffix); }

std::string data_path(std::string_view prefix, int shard, int count) {
  return v1_shard_path(std::string(prefix).append(kDataInfix), shard, count);
}

std::string v1_shard_path(std::string_view prefix, int shard, int count) {
  return fmt::format("{}-{:05}-of-{:05}", prefix, shard, count);
}

std::string v1_pattern(std::string_view prefix, int count) {
  return fmt::format("{}-{}-of-{:05}", prefix, kAnyShard, count);
}

std::optional<ShardName> parse_data_path(std::string_view path) {
  std::optional<ShardName> name = parse_shard_tail(path, false);
  if (!name || !name->prefix.ends_with(kDataInfix)) {
    return std::nullopt;
  }
  name->prefix.resize(name->prefix.size() - kDataInfix.size());
  return name;
}

std::optional<ShardName> parse_v1_shard_path(std::string_view path) {
  return parse_data_path(path) ? std::nullopt : parse_shard_tail(path, false);
}

std::optional<ShardName> parse_v1_pattern(std::string_view pattern) { return parse_shard_tail(pattern, true); }

}  // namespace tensorkeep
