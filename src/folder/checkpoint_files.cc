#include "folder/checkpoint_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "folder/commit.h"
#include "formats/file_names.h"
#include "formats/v2/bundle.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep {
namespace {

std::set<int> shards_in_use(const format::Catalogue& catalogue) {
  std::set<int> shards;
  for (std::size_t tensor = 0; tensor < catalogue.tensors().size(); ++tensor) {
    for (const format::Piece& piece : catalogue.pieces(tensor)) {
      shards.insert(static_cast<int>(piece.file));
    }
  }
  return shards;
}

std::string bundle_defect(Storage& storage, const std::string& prefix) {
  try {
    const std::unique_ptr<ReadableFile> index = storage.open(index_path(prefix));
    const auto read = [&](std::uint64_t offset, std::uint64_t size) { return read_range(*index, offset, size); };
    const int count = format::read_bundle_header(index->status().size, read).shards;
    const auto is_missing = [&](int shard) { return !is_file(storage, data_path(prefix, shard, count)); };
    int first_missing = 0;
    while (first_missing < count && !is_missing(first_missing)) {
      ++first_missing;
    }
    if (first_missing >= count) {
      return "";
    }
    const std::set<int> used = shards_in_use(format::read_bundle_index(index->status().size, read).catalogue);
    const auto missing = std::find_if(used.lower_bound(first_missing), used.end(), is_missing);
    return missing == used.end() ? "" : data_path(prefix, *missing, count) + " is missing";
  } catch (const IoError&) {
    throw;
  } catch (const Error& error) {
    return fmt::format("{} cannot be read: {}", index_path(prefix), error.what());
  }
}

std::optional<Presence> examine_v1_shards(Storage& storage, const ShardName& name) {
  const std::vector<std::string> listed = storage.list(folder_of(name.prefix));
  const std::set<std::string_view> names(listed.begin(), listed.end());
  std::optional<Presence> found;
  std::string defect;
  for (int shard = 0; shard < name.count; ++shard) {
    const std::string path = v1_shard_path(name.prefix, shard, name.count);
    const bool is_listed = names.contains(base_name(path));
    if (is_listed && !found) {
      found = Presence{Format::kV1, storage.status(path).value_or(FileStatus{}).modified};
    }
    if (defect.empty() && !(is_listed && is_table_file(storage, path))) {
      defect = path + (is_listed ? " is cut short or is not a V1 file" : " is missing");
    }
  }
  if (found) {
    found->defect = defect;
  }
  return found;
}

}  // namespace

bool is_v1_file(Storage& storage, const std::string& path) {
  const std::string name = base_name(path);
  return !name.ends_with(kIndexSuffix) && !name.ends_with(kLockSuffix) && pending_target(name).empty() &&
         name.find(".tempstate") == std::string::npos && is_table_file(storage, path);
}

std::vector<CheckpointFiles> group_checkpoint_files(Storage& storage, std::span<const std::string> paths) {
  std::map<std::pair<std::string, bool>, CheckpointFiles> groups;
  const auto group = [&](const std::string& path, Format format) -> CheckpointFiles& {
    return groups.try_emplace({path, format == Format::kV1}, CheckpointFiles{path, format}).first->second;
  };
  for (const std::string& path : paths) {
    if (path.ends_with(kIndexSuffix)) {
      group(path.substr(0, path.size() - kIndexSuffix.size()), Format::kV2).has_index = true;
    } else if (const std::optional<ShardName> data = parse_data_path(path)) {
      group(data->prefix, Format::kV2).data.push_back(path);
    } else if (const std::optional<ShardName> shard = parse_v1_shard_path(path)) {
      group(v1_pattern(shard->prefix, shard->count), Format::kV1).data.push_back(path);
    } else if (is_v1_file(storage, path)) {
      group(path, Format::kV1).data.push_back(path);
    }
  }
  std::vector<CheckpointFiles> checkpoints;
  for (auto& [key, files] : groups) {
    std::ranges::sort(files.data);
    checkpoints.push_back(std::move(files));
  }
  return checkpoints;
}

std::vector<CheckpointFiles> list_checkpoints(Storage& storage, const std::string& folder) {
  std::vector<std::string> paths = storage.list(folder);
  for (std::string& path : paths) {
    path = join_path(folder, path);
  }
  return group_checkpoint_files(storage, paths);
}

std::vector<CheckpointFiles> v1_shard_sets(Storage& storage, const std::string& prefix,
                                           std::span<const std::string> paths) {
  std::vector<std::string> shards;
  std::ranges::copy_if(paths, std::back_inserter(shards), [&](const std::string& path) {
    const std::optional<ShardName> name = parse_v1_shard_path(path);
    return name && name->prefix == prefix && name->shard < name->count;
  });
  return group_checkpoint_files(storage, shards);
}

bool has_every_v1_shard(const CheckpointFiles& set) {
  const std::optional<ShardName> pattern = parse_v1_pattern(set.path);
  return pattern && std::cmp_equal(set.data.size(), pattern->count);
}

std::optional<Presence> examine_checkpoint(Storage& storage, const std::string& path) {
  if (const std::optional<FileStatus> index = storage.status(index_path(path)); index && !index->is_folder) {
    return Presence{Format::kV2, index->modified, bundle_defect(storage, path)};
  }
  if (const std::optional<FileStatus> file = storage.status(path); file && !file->is_folder) {
    return Presence{Format::kV1, file->modified,
                    is_v1_file(storage, path) ? "" : path + " is cut short or is not a V1 file"};
  }
  const std::optional<ShardName> pattern = parse_v1_pattern(path);
  return pattern ? examine_v1_shards(storage, *pattern) : std::nullopt;
}

std::string prefix_of(const std::string& path) {
  const std::optional<ShardName> pattern = parse_v1_pattern(path);
  return pattern ? pattern->prefix : path;
}

namespace train {

bool checkpoint_exists(std::string_view path, const IoOptions& io) {
  const std::optional<Presence> found = examine_checkpoint(*storage_for(path, io), std::string(path));
  return found && found->complete();
}

}  // namespace train
}  // namespace tensorkeep
