#include "folder/file_owner.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "folder/inventory.h"
#include "folder/missing_checkpoint.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

/// What people leave on a prefix: the ending of a file that may not be there, a wildcard, or the dot at which a shell's
/// completion stops.
constexpr std::array<std::string_view, 10> kPrefixTails = {
    ".meta", ".index", R"(.data-?????-of-?????)", R"(-?????-of-?????)", ".data-*", ".data", "-*-of-*", ".*", "*", "."};

/// `path` without such a tail, or "".
std::string without_tail(const std::string& path) {
  const auto* tail = std::ranges::find_if(
      kPrefixTails, [&](std::string_view one) { return path.ends_with(one) && base_name(path).size() > one.size(); });
  return tail == kPrefixTails.end() ? "" : path.substr(0, path.size() - tail->size());
}

/// What is not recognised passes for V1, whose reader then says what it is.
Location whole_file(Storage& storage, const std::string& path) {
  const FolderFile name = parse_file_name(path);
  const FormatDriver* driver = nullptr;
  test_file(storage, path, [&](const FileHead& file) { return (driver = recognise(file)) != nullptr; });
  if (driver == nullptr) {
    driver = name.role == FileRole::kIndex ? name.driver : driver_by_extension(path);
  }
  return {driver != nullptr ? driver->format : Format::kV1, path};
}

std::optional<Location> find_shard_set(Storage& storage, const FormatDriver& driver, const std::string& path) {
  const std::optional<ShardName> pattern = driver.shards->parse_location(path);
  if (pattern) {
    Location location = driver.shards->location(pattern->prefix, pattern->count);
    // The data files of V2 are matched by such a pattern too.
    if (const FolderFile first = parse_file_name(location.files[0]); first.driver != &driver) {
      return find_by_prefix(storage, first.save_path);
    }
    if (is_file(storage, location.files[0])) {
      return location;
    }
  }
  const std::string prefix = pattern ? pattern->prefix : path;
  std::set<int> counts;
  for (const FolderFile& file : Inventory::around(storage, prefix).at(prefix).files) {
    if (file.role == FileRole::kShard && file.driver == &driver && (!pattern || file.count == pattern->count)) {
      counts.insert(file.count);
    }
  }
  if (counts.size() > 1) {
    std::vector<std::string> patterns;
    std::ranges::transform(counts, std::back_inserter(patterns),
                           [&](int count) { return driver.shards->location(prefix, count).path; });
    throw NotFoundError(fmt::format("{}: the shards of several saves have this prefix; name one of:{}", prefix,
                                    candidate_lines(patterns)));
  }
  return counts.empty() ? std::nullopt : std::optional(driver.shards->location(prefix, *counts.begin()));
}

/// The first checkpoint that answers to `path` in one of the forms from `first` to `last`.
std::optional<Location> find_in_forms(Storage& storage, const std::string& path, Form first, Form last) {
  for (const auto& [form, driver] : answering_order()) {
    if (form < first || form > last) {
      continue;
    }
    if (form == Form::kShardsAlone) {
      if (std::optional<Location> found = find_shard_set(storage, *driver, path)) {
        return found;
      }
    } else if (const std::string file = form == Form::kFile ? path : index_path_of(*driver, path);
               is_file(storage, file)) {
      return form == Form::kIndexWithBareData ? driver->shards->location(path, 0) : whole_file(storage, file);
    }
  }
  return std::nullopt;
}

/// The index that names `shard` among others, in a format whose files may be called anything.
std::optional<Location> find_index_naming(Storage& storage, const FormatDriver& driver, const std::string& shard) {
  const std::string folder = folder_of(shard);
  const std::string listed = join_path(folder, base_name(shard));
  const auto if_named_by = [&](const std::string& index) {
    const std::vector<std::string> shards = shards_if_readable(storage, *driver.shards, index);
    return shards.size() > 1 && std::ranges::count(shards, listed) != 0 ? std::optional(Location{driver.format, index})
                                                                        : std::nullopt;
  };
  const FolderFile name = parse_file_name(shard);
  if (name.role == FileRole::kShard) {
    const std::string usual = index_path_of(driver, name.save_path);
    if (std::ranges::count(shards_if_readable(storage, *driver.shards, usual), listed) != 0) {
      return Location{driver.format, usual};
    }
  }
  // A folder of data may hold very many files of this format, and opening each must not list them all.
  constexpr std::uint64_t kSmallFolderBytes = 64 << 10;
  if (name.role != FileRole::kShard &&
      (!storage.traits().is_file_system || storage.status(folder).value_or(FileStatus{}).size > kSmallFolderBytes)) {
    return std::nullopt;
  }
  const Inventory inventory = Inventory::around(storage, shard);
  const std::span<const std::string> indexes = inventory.indexes_naming(listed);
  if (indexes.size() > 1) {
    throw NotFoundError(
        fmt::format("{}: it is a shard of several models; name the index of one:{}", shard, candidate_lines(indexes)));
  }
  return indexes.empty()                 ? std::nullopt
         : name.role == FileRole::kShard ? Location{driver.format, indexes[0]}
                                         : if_named_by(indexes[0]);
}

}  // namespace

std::optional<Location> find_by_prefix(Storage& storage, const std::string& prefix) {
  return find_in_forms(storage, prefix, Form::kIndexWithBareData, Form::kIndexWithBareData);
}

std::optional<Location> find_saved_at(Storage& storage, const std::string& path) {
  return find_in_forms(storage, path, Form::kIndexWithBareData, Form::kShardsAlone);
}

std::optional<Location> find_owner(Storage& storage, const std::string& path) {
  if (std::optional<Location> found = find_by_prefix(storage, path)) {
    return found;
  }
  const FolderFile name = parse_file_name(path);
  const bool exists = is_file(storage, path);
  if (name.role == FileRole::kShard || name.role == FileRole::kIndex) {
    if (name.driver->has_bare_data()) {
      return find_by_prefix(storage, name.save_path);
    }
    if (exists && name.driver->shards->index_suffix.empty()) {
      return name.driver->shards->location(name.save_path, name.count);
    }
  }
  const std::string prefix = without_tail(path);
  if (!exists) {
    const std::optional<Location> found = find_in_forms(storage, path, Form::kIndexWithShards, Form::kShardsAlone);
    return found || prefix.empty() ? found : find_saved_at(storage, prefix);
  }
  if (path.ends_with(".meta") && !test_file(storage, path, recognise)) {
    return find_saved_at(storage, prefix);
  }
  const Location file = whole_file(storage, path);
  const FormatDriver& driver = driver_of(file.format);
  if (const std::string index = usual_index_of(storage, file); !index.empty()) {
    return whole_file(storage, index);
  }
  const bool may_be_shard = driver.shards != nullptr && !driver.shards->free_index_ending.empty() &&
                            !path.ends_with(driver.shards->free_index_ending);
  return may_be_shard ? find_index_naming(storage, driver, path).value_or(file) : file;
}

bool may_name_part_of_checkpoint(const std::string& path) {
  return parse_file_name(path).role != FileRole::kPlain || driver_by_extension(path) != nullptr ||
         !without_tail(path).empty();
}

}  // namespace tensorkeep
