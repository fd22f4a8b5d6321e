#include "formats/safetensors/safetensors_names.h"

#include <fmt/core.h>

#include "formats/file_names.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kJsonIndexExtension = ".index.json";
constexpr std::string_view kGenerationInfix = ".tk";

std::string_view without_extension(std::string_view path, std::string_view extension) {
  return path.ends_with(extension) ? path.substr(0, path.size() - extension.size()) : path;
}

}  // namespace

std::string safetensors_index_path(std::string_view path) { return std::string(path).append(kJsonIndexExtension); }

bool is_safetensors_index_path(std::string_view path) { return path.ends_with(kJsonIndexExtension); }

std::string safetensors_single_path(std::string_view path) {
  return std::string(without_extension(path, kJsonIndexExtension));
}

std::string safetensors_shard_path(std::string_view path, int shard, int count, int generation) {
  return fmt::format("{}{}{}", v1_shard_path(without_extension(path, kSafetensorsExtension), shard + 1, count),
                     generation == 0 ? "" : fmt::format("{}{}", kGenerationInfix, generation), kSafetensorsExtension);
}

bool is_safetensors_shard_of(std::string_view candidate, std::string_view path) {
  if (!candidate.ends_with(kSafetensorsExtension)) {
    return false;
  }
  std::string_view numbered = without_extension(candidate, kSafetensorsExtension);
  const std::string_view before_digits = numbered.substr(0, numbered.find_last_not_of("0123456789") + 1);
  if (before_digits.ends_with(kGenerationInfix) && before_digits.size() < numbered.size()) {
    numbered = without_extension(before_digits, kGenerationInfix);
  }
  const std::string_view stem = without_extension(path, kSafetensorsExtension);
  if (!numbered.starts_with(stem)) {
    return false;
  }
  const std::optional<ShardName> name = parse_v1_shard_path(numbered.substr(stem.size()));
  return name && name->prefix.empty();
}

}  // namespace tensorkeep
