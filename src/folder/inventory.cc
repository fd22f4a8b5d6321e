#include "folder/inventory.h"

#include <algorithm>
#include <cerrno>

#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

/// What macOS leaves beside copies.
constexpr std::string_view kAttributesPrefix = "._";

/// The format whose index may be called `name`, if its indexes may be called anything.
const FormatDriver* driver_of_free_index(std::string_view name) {
  for (const FormatDriver* driver : all_drivers()) {
    if (driver->shards != nullptr && !driver->shards->free_index_ending.empty() &&
        name.ends_with(driver->shards->free_index_ending)) {
      return driver;
    }
  }
  return nullptr;
}

/// The counts that the names of `driver`'s shards give.
std::set<int> shard_counts(const PathFiles& at, const FormatDriver& driver) {
  std::set<int> counts;
  for (const FolderFile& file : at.files) {
    if (file.role == FileRole::kShard && file.driver == &driver) {
      counts.insert(file.count);
    }
  }
  return counts;
}

/// Returns false if the file cannot be opened: it has gone since the listing, is a link that leads nowhere, is not a
/// regular file, or is somebody else's. A folder holds such files, and they are no checkpoints.
template <typename Look>
bool if_readable(const Look& look) {
  try {
    look();
    return true;
  } catch (const NotFoundError&) {
    return false;
  } catch (const IoError& error) {
    if (error.error_number() != EACCES && error.error_number() != ENXIO) {
      throw;
    }
    return false;
  }
}

}  // namespace

bool PathFiles::has(FileRole role) const { return std::ranges::find(files, role, &FolderFile::role) != files.end(); }

Inventory::Inventory(Storage& storage, std::string folder, std::string_view stem)
    : storage_(&storage), folder_(std::move(folder)), stem_(stem) {
  for (const std::string& name : storage.list(folder_)) {
    holds_only_locks_ = holds_only_locks_ && name.ends_with(lock_path(""));
    const bool is_wanted =
        name.starts_with(stem) || driver_of_free_index(name) != nullptr || !pending_target(name).empty();
    if (is_wanted && (!name.starts_with(kAttributesPrefix) || stem.starts_with(kAttributesPrefix))) {
      listed_.insert(join_path(folder_, name));
    }
  }
  for (const std::string& path : listed_) {
    add(parse_file_name(path));
  }
}

Inventory Inventory::around(Storage& storage, const std::string& path) {
  const std::string name = base_name(path);
  // Shards may have their numbers before the extension, and `path` may itself be one of them.
  const std::string owner = parse_file_name(name).save_path;
  const FormatDriver* driver = driver_by_extension(owner);
  const std::size_t common = std::ranges::mismatch(name, owner).in1 - name.begin();
  return {storage, folder_of(path),
          name.substr(0, std::min(common, owner.rfind(driver != nullptr ? driver->extension : "/")))};
}

void Inventory::add(FolderFile file) {
  // Two saves can give a file one name: to a shard's own path or to its checkpoint's, and to a path with or without the
  // extension. The lock shows which of them made it.
  if (file.role == FileRole::kPending && listed_.contains(lock_path(file.target))) {
    file.save_path = file.target;
  } else if (file.role == FileRole::kShard && !file.driver->extension.empty()) {
    std::string bare = file.save_path.substr(0, file.save_path.size() - file.driver->extension.size());
    if (listed_.contains(lock_path(bare)) && !listed_.contains(lock_path(file.save_path))) {
      file.save_path = std::move(bare);
    }
  }
  paths_.try_emplace(file.save_path, PathFiles{file.save_path}).first->second.files.push_back(std::move(file));
}

PathFiles Inventory::at(const std::string& save_path) const {
  std::string path = join_path(folder_, base_name(save_path));
  const auto found = paths_.find(path);
  return found == paths_.end() ? PathFiles{std::move(path)} : found->second;
}

bool Inventory::has(const std::string& file) const {
  const std::string name = base_name(file);
  return listed_.contains(file) ||
         ((!name.starts_with(stem_) || file != join_path(folder_, name)) && is_file(*storage_, file));
}

std::span<const std::string> Inventory::indexes_naming(const std::string& file) const {
  // A folder of data may hold any number of JSON files, of which only those that are called an index are all read.
  constexpr int kMostOthers = 32;
  if (!indexes_) {
    std::map<std::string, std::vector<std::string>> indexes;
    for (int others = 0; const std::string& path : listed_) {
      const FormatDriver* driver = driver_of_free_index(path);
      if (driver == nullptr || (base_name(path).find("index") == std::string::npos && ++others > kMostOthers)) {
        continue;
      }
      if_readable([&] {
        if (is_file(*storage_, path) && is_index({path, FileRole::kPlain, path, driver})) {
          for (std::string& shard : shards_if_readable(*storage_, *driver->shards, path)) {
            indexes[std::move(shard)].push_back(path);
          }
        }
      });
    }
    indexes_ = std::move(indexes);
  }
  const auto found = indexes_->find(file);
  return found == indexes_->end() ? std::span<const std::string>() : found->second;
}

/// A file that is named like an index is one if its contents, the extension before its suffix or its shards say so.
bool Inventory::is_index(const FolderFile& file) const {
  const auto is_its_shard = [&](const FolderFile& other) {
    return other.role == FileRole::kShard && other.driver == file.driver;
  };
  return driver_by_extension(file.path) == file.driver ||
         (file.role == FileRole::kIndex && std::ranges::any_of(at(file.save_path).files, is_its_shard)) ||
         test_file(*storage_, file.path, file.driver->shards->is_index);
}

std::vector<StoredCheckpoint> Inventory::examine(const PathFiles& at, bool is_stale) const {
  const FileTest exists = [&](const std::string& file) { return is_stale ? is_file(*storage_, file) : has(file); };
  std::vector<StoredCheckpoint> found;
  const auto add = [&](Location location, const std::string& commit_point, const auto& examine_it) {
    // What cannot be opened is still in the way.
    if (!if_readable([&] { found.push_back(examine_it()); }) && is_file(*storage_, commit_point)) {
      found.push_back({.location = std::move(location),
                       .commit_point = commit_point,
                       .defect = commit_point + " cannot be opened",
                       .is_foreign = true});
    }
  };
  for (const auto& [form, driver] : answering_order()) {
    if (form == Form::kFile) {
      // The index of one checkpoint is not another checkpoint, though it may be a table like a V1 file.
      const FileRole role = parse_file_name(at.path).role;
      if ((role == FileRole::kPlain || role == FileRole::kShard) && (is_stale || has(at.path)) &&
          is_file(*storage_, at.path)) {
        add({Format::kV1, at.path}, at.path, [&] { return examine_file(*storage_, at.path, exists); });
      }
    } else if (form == Form::kShardsAlone) {
      for (const int count : shard_counts(at, *driver)) {
        const Location location = driver->shards->location(at.path, count);
        add(location, location.files[0], [&] {
          std::optional<StoredCheckpoint> set = examine_shard_set(*storage_, location, exists);
          return set ? std::move(*set) : throw NotFoundError(location.path + " has just gone");
        });
      }
    } else if (const std::string index = index_path_of(*driver, at.path); exists(index)) {
      const Location location = driver->shards->location(at.path, 0);
      add(location, index, [&, is_bare = driver->has_bare_data()] {
        StoredCheckpoint checkpoint = examine_index(*storage_, location, index, exists);
        checkpoint.is_foreign = (checkpoint.is_unreadable || !is_bare) && !is_index(parse_file_name(index));
        return checkpoint;
      });
    }
  }
  return found;
}

std::vector<Location> Inventory::named_checkpoints(const PathFiles& at) const {
  std::vector<Location> found;
  for (const FolderFile& file : at.files) {
    const FormatDriver* named = driver_by_extension(file.path);
    if (file.role == FileRole::kIndex && (file.driver->has_bare_data() || named != nullptr)) {
      found.push_back(file.driver->shards->location(at.path, 0));
    } else if (file.role != FileRole::kPlain && file.role != FileRole::kShard) {
      continue;
    } else if (named != nullptr && named->is_preferred) {
      if (indexes_naming(file.path).empty()) {
        found.push_back({named->format, file.path});
      }
    } else if (file.role == FileRole::kPlain && is_file(*storage_, file.path)) {
      if_readable([&] {
        const StoredCheckpoint whole = examine_file(*storage_, file.path, [](const std::string&) { return true; });
        const FormatDriver& driver = driver_of(whole.location.format);
        // Without its extension, such a file counts only as the index of a shard that no usual index has.
        const auto is_its_own = [&](const std::string& shard) {
          const auto is_usual = [](const std::string& index) { return driver_by_extension(index) != nullptr; };
          return has(shard) && std::ranges::none_of(indexes_naming(shard), is_usual);
        };
        if (whole.complete() && driver.is_preferred &&
            (driver.extension.empty() || std::ranges::any_of(whole.shards, is_its_own)) &&
            indexes_naming(file.path).empty()) {
          found.push_back(whole.location);
        }
      });
    }
  }
  // Only a crash leaves two at one path, and then one hides the other.
  if (found.size() > 1 && at.has(FileRole::kIndex)) {
    if (const std::vector<StoredCheckpoint> stored = examine(at); !stored.empty()) {
      return {stored[0].location};
    }
  }
  for (const auto& [form, driver] : answering_order()) {
    for (const int count : form == Form::kShardsAlone ? shard_counts(at, *driver) : std::set<int>()) {
      found.push_back(driver->shards->location(at.path, count));
    }
  }
  return found;
}

std::vector<Location> Inventory::checkpoints(std::size_t most_opened) const {
  std::vector<Location> found;
  std::vector<const PathFiles*> others;
  for (const auto& [path, at] : paths_) {
    const bool has_telling_name =
        !at.has(FileRole::kPlain) || at.files.size() > 1 || driver_by_extension(path) != nullptr;
    if (!has_telling_name && others.size() >= most_opened) {
      continue;
    }
    const std::size_t before = found.size();
    std::ranges::move(named_checkpoints(at), std::back_inserter(found));
    if (found.size() == before) {
      others.push_back(&at);
    }
  }
  // Other programs name their files like indexes and shards too. Such a name counts only where it is all there is.
  if (found.size() > 1) {
    std::vector<Location> genuine;
    std::ranges::copy_if(found, std::back_inserter(genuine), [&](const Location& location) {
      const PathFiles own = at(save_path_of(location.path));
      const bool is_in_doubt = !location.files.empty() || (own.has(FileRole::kIndex) && !own.has(FileRole::kShard));
      const auto is_foreign = [&](const StoredCheckpoint& one) {
        return one.is_foreign && one.location.path == location.path;
      };
      return !is_in_doubt || std::ranges::none_of(examine(own), is_foreign);
    });
    found = genuine.empty() ? std::move(found) : std::move(genuine);
  }
  for (const PathFiles* at : found.empty() ? others : std::vector<const PathFiles*>()) {
    for (const FolderFile& file : at->files) {
      if ((file.role == FileRole::kPlain || file.role == FileRole::kIndex) && is_file(*storage_, file.path)) {
        if_readable([&] {
          const StoredCheckpoint whole = examine_file(*storage_, file.path, [](const std::string&) { return true; });
          if (whole.complete() && indexes_naming(file.path).empty() &&
              usual_index_of(*storage_, whole.location).empty()) {
            found.push_back(whole.location);
          }
        });
      }
    }
  }
  drop_last_resorts(found);
  std::ranges::sort(found, comes_before, &Location::path);
  return found;
}

std::string usual_index_of(Storage& storage, const Location& file) {
  const FormatDriver& driver = driver_of(file.format);
  const std::string index = driver.index_of_shard != nullptr ? driver.index_of_shard(file.path) : "";
  return !index.empty() && is_file(storage, index) ? index : "";
}

void drop_last_resorts(std::vector<Location>& checkpoints) {
  const auto is_last_resort = [](const Location& one) {
    const FormatDriver& driver = driver_of(one.format);
    return driver.is_last_resort != nullptr && driver.is_last_resort(one.path);
  };
  if (!std::ranges::all_of(checkpoints, is_last_resort)) {
    std::erase_if(checkpoints, is_last_resort);
  }
}

std::vector<std::string> paths_in_folder(Storage& storage, const std::string& folder) {
  std::vector<std::string> paths = storage.list(folder);
  for (std::string& path : paths) {
    path = join_path(folder, path);
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<std::string> paths_of(std::span<const Location> checkpoints) {
  std::vector<std::string> paths;
  std::ranges::transform(checkpoints, std::back_inserter(paths), &Location::path);
  return paths;
}

bool is_one_series(std::span<const std::string> checkpoints) {
  const auto around_step = [](const std::string& path) {
    constexpr std::string_view kDigits = "0123456789";
    const std::string name = base_name(save_path_of(path));
    const std::size_t end = name.find_last_of(kDigits) + 1;
    const std::size_t start = end == 0 ? 0 : name.find_last_not_of(kDigits, end - 1) + 1;
    const bool is_negative = name.substr(0, start).ends_with("--");
    return std::pair(name.substr(0, start - (is_negative ? 1 : 0)), name.substr(end));
  };
  return std::ranges::all_of(checkpoints,
                             [&](const std::string& path) { return around_step(path) == around_step(checkpoints[0]); });
}

}  // namespace tensorkeep
