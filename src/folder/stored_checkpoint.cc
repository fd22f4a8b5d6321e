#include "folder/stored_checkpoint.h"

#include <fmt/core.h>

#include <algorithm>

#include "folder/file_roles.h"
#include "formats/table.h"
#include "storage/files.h"
#include "tensorkeep/error.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep {
namespace {

/// A few bytes can claim 99,998 shards, and each costs a request.
constexpr std::size_t kMostMissing = 256;

void note_files(StoredCheckpoint& checkpoint, std::vector<std::string> files, const FileTest& exists) {
  for (std::string& file : files) {
    (exists(file) ? checkpoint.shards : checkpoint.missing).push_back(std::move(file));
    if (checkpoint.missing.size() == kMostMissing) {
      break;
    }
  }
  std::erase(checkpoint.shards, checkpoint.commit_point);
}

std::string defect_of_file(const FileHead& file, const FormatDriver& driver) {
  return driver.is_cut_short != nullptr && driver.is_cut_short(file)
             ? fmt::format("{} is cut short or is not a {} file", file.path, driver.name)
             : "";
}

}  // namespace

StoredCheckpoint examine_index(Storage& storage, Location location, std::string index, const FileTest& exists) {
  const ShardScheme& scheme = *driver_of(location.format).shards;
  StoredCheckpoint checkpoint{std::move(location), std::move(index)};
  try {
    note_files(checkpoint, scheme.read_index(storage, checkpoint.commit_point, false), exists);
    if (!checkpoint.missing.empty()) {
      // A shard that holds no tensor may be missing.
      StoredCheckpoint needed{{}, checkpoint.commit_point};
      note_files(needed, scheme.read_index(storage, checkpoint.commit_point, true), exists);
      checkpoint.missing = std::move(needed.missing);
    }
    checkpoint.defect = checkpoint.missing.empty() ? "" : checkpoint.missing[0] + " is missing";
  } catch (const IoError&) {
    throw;
  } catch (const NotFoundError&) {
    throw;
  } catch (const Error& error) {
    checkpoint.defect = fmt::format("{} cannot be read: {}", checkpoint.commit_point, error.what());
    checkpoint.is_unreadable = true;
  }
  return checkpoint;
}

StoredCheckpoint examine_file(Storage& storage, const std::string& path, const FileTest& exists) {
  // What is not recognised passes for V1, whose reader then says what it is.
  StoredCheckpoint checkpoint{{Format::kV1, path}, path};
  const bool is_index = test_file(storage, path, [&](const FileHead& file) {
    const FormatDriver* recognised = recognise(file);
    const FormatDriver* driver = recognised != nullptr ? recognised : driver_by_extension(path);
    checkpoint.is_foreign = driver == nullptr;
    checkpoint.location.format = driver != nullptr ? driver->format : checkpoint.location.format;
    if (recognised == nullptr) {
      checkpoint.defect = path + " is damaged or is not a checkpoint";
      return false;
    }
    checkpoint.defect = defect_of_file(file, *driver);
    return driver->shards != nullptr && !driver->shards->free_index_ending.empty() && driver->shards->is_index(file);
  });
  return is_index ? examine_index(storage, checkpoint.location, path, exists) : checkpoint;
}

std::optional<StoredCheckpoint> examine_shard_set(Storage& storage, Location location, const FileTest& exists) {
  const FormatDriver& driver = driver_of(location.format);
  StoredCheckpoint checkpoint{std::move(location), ""};
  note_files(checkpoint, checkpoint.location.files, exists);
  if (checkpoint.shards.empty()) {
    return std::nullopt;
  }
  checkpoint.defect = checkpoint.missing.empty() ? "" : checkpoint.missing[0] + " is missing";
  checkpoint.is_foreign = true;
  for (const std::string& shard : checkpoint.shards) {
    test_file(storage, shard, [&](const FileHead& file) {
      checkpoint.is_foreign = checkpoint.is_foreign && !driver.recognises(file);
      checkpoint.defect = checkpoint.defect.empty() ? defect_of_file(file, driver) : checkpoint.defect;
      return true;
    });
    if (!checkpoint.is_foreign && !checkpoint.complete()) {
      break;
    }
  }
  checkpoint.commit_point = checkpoint.shards.front();
  checkpoint.shards.erase(checkpoint.shards.begin());
  return checkpoint;
}

std::optional<StoredCheckpoint> examine_checkpoint(Storage& storage, const std::string& path) try {
  const FileTest exists = [&](const std::string& file) { return is_file(storage, file); };
  for (const auto& [form, driver] : answering_order()) {
    if (form == Form::kFile) {
      if (exists(path)) {
        StoredCheckpoint found = examine_file(storage, path, exists);
        // The file of one checkpoint is not another checkpoint.
        const FileRole role = parse_file_name(path).role;
        if (role != FileRole::kPlain && role != FileRole::kShard && save_path_of(path) == path) {
          found.defect = path + " is not a checkpoint by itself";
        }
        return found;
      }
    } else if (form == Form::kShardsAlone) {
      if (const std::optional<ShardName> set = driver->shards->parse_location(path)) {
        return examine_shard_set(storage, driver->shards->location(set->prefix, set->count), exists);
      }
    } else if (const std::string index = index_path_of(*driver, path); exists(index)) {
      return examine_index(storage, driver->shards->location(path, 0), index, exists);
    }
  }
  return std::nullopt;
} catch (const NotFoundError&) {
  return std::nullopt;
}

bool has_checkpoint(Storage& storage, const std::string& path) {
  for (const auto& [form, driver] : answering_order()) {
    if (form == Form::kShardsAlone) {
      if (driver->shards->parse_location(path)) {
        return examine_checkpoint(storage, path).has_value();
      }
    } else if (is_file(storage, form == Form::kFile ? path : index_path_of(*driver, path))) {
      return true;
    }
  }
  return false;
}

std::vector<std::string> shards_if_readable(Storage& storage, const ShardScheme& scheme, const std::string& index) {
  try {
    return is_file(storage, index) ? scheme.read_index(storage, index, false) : std::vector<std::string>();
  } catch (const CorruptError&) {
    return {};
  } catch (const UnsupportedError&) {
    return {};
  }
}

double time_of(Storage& storage, const StoredCheckpoint& checkpoint) {
  return storage.status(checkpoint.commit_point).value_or(FileStatus{}).modified;
}

bool train::checkpoint_exists(std::string_view path, const IoOptions& io) {
  const std::optional<StoredCheckpoint> found = examine_checkpoint(*storage_for(path, io), std::string(path));
  return found && found->complete();
}

}  // namespace tensorkeep
