#include "formats/safetensors/safetensors_names.h"

#include <fmt/core.h>

#include "formats/file_names.h"

namespace tensorkeep {

std::string safetensors_shard_path(std::string_view path, int shard, int count, int generation) {
  path.remove_suffix(path.ends_with(kSafetensorsExtension) ? kSafetensorsExtension.size() : 0);
  return fmt::format("{}{}{}", v1_shard_path(path, shard + 1, count),
                     generation == 0 ? "" : fmt::format(".tk{}", generation), kSafetensorsExtension);
}

std::optional<ShardName> parse_safetensors_shard(std::string_view file) {
  if (!file.ends_with(kSafetensorsExtension)) {
    return std::nullopt;
  }
  file.remove_suffix(kSafetensorsExtension.size());
  const auto take_number = [&](std::string_view lead, std::size_t least_digits) -> std::optional<int> {
    const std::string_view digits = file.substr(file.find_last_not_of("0123456789") + 1);
    const std::string_view rest = file.substr(0, file.size() - digits.size());
    if (digits.size() < least_digits || digits.size() > 9 || !rest.ends_with(lead)) {
      return std::nullopt;
    }
    file = rest.substr(0, rest.size() - lead.size());
    return std::stoi(std::string(digits));
  };
  take_number(".tk", 1);
  // Without padding it is as likely to be `fold-1-of-5`.
  constexpr std::size_t kPadded = 3;
  const std::optional<int> count = take_number("-of-", kPadded);
  const std::optional<int> number = count ? take_number("-", kPadded) : std::nullopt;
  if (!count || !number || *count == 0) {
    return std::nullopt;
  }
  file.remove_suffix(file.ends_with(kSafetensorsExtension) ? kSafetensorsExtension.size() : 0);
  return ShardName{std::string(file).append(kSafetensorsExtension), *number - 1, *count};
}

}  // namespace tensorkeep
