#include "folder/inventory.h"

#include <algorithm>
#include <cstring>

#include "folder/checkpoint_files.h"
#include "formats/safetensors/safetensors_names.h"
#include "storage/paths.h"

namespace tensorkeep {

std::vector<std::string> paths_in_folder(Storage& storage, const std::string& folder) {
  std::vector<std::string> paths;
  for (const std::string& name : storage.list(folder)) {
    if (!name.starts_with("._")) {
      paths.push_back(join_path(folder, name));
    }
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<std::string> checkpoints_among(Storage& storage, std::span<const std::string> paths) {
  std::vector<std::string> found;
  std::vector<std::string> others;
  for (const std::string& path : paths) {
    if (path.ends_with(kSafetensorsExtension)) {
      const std::optional<std::string> index = index_of_safetensors_shard(path);
      if (!index || !std::ranges::binary_search(paths, *index)) {
        found.push_back(path);
      }
    } else if (is_safetensors_index_path(path) && safetensors_single_path(path).ends_with(kSafetensorsExtension)) {
      found.push_back(path);
    } else {
      others.push_back(path);
    }
  }
  for (CheckpointFiles& files : group_checkpoint_files(storage, others)) {
    if (files.format == Format::kV1 || files.has_index) {
      found.push_back(std::move(files.path));
    }
  }
  std::ranges::sort(found, [](const auto& a, const auto& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

bool is_one_series(std::span<const std::string> checkpoints) {
  const auto around_step = [](const std::string& path) {
    constexpr std::string_view kDigits = "0123456789";
    const std::string name = base_name(prefix_of(path));
    const std::size_t end = name.find_last_of(kDigits) + 1;
    const std::size_t start = end == 0 ? 0 : name.find_last_not_of(kDigits, end - 1) + 1;
    return std::pair(name.substr(0, start), name.substr(end));
  };
  return std::ranges::all_of(checkpoints,
                             [&](const std::string& path) { return around_step(path) == around_step(checkpoints[0]); });
}

std::optional<std::string> index_of_safetensors_shard(const std::string& path) {
  constexpr std::size_t kNumberBytes = std::string_view("-00001").size();
  const std::size_t count = path.rfind("-of-");
  if (count == std::string::npos || count < kNumberBytes) {
    return std::nullopt;
  }
  const std::string single = path.substr(0, count - kNumberBytes).append(kSafetensorsExtension);
  return is_safetensors_shard_of(path, single) ? std::optional(safetensors_index_path(single)) : std::nullopt;
}

}  // namespace tensorkeep
