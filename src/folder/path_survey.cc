// Gathers the facts that obsolete_files.cc judges.

#include <algorithm>

#include "codec/state_file.h"
#include "folder/obsolete_files.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

class Surveyor {
 public:
  Surveyor(const Inventory& inventory, const std::string& save_path, bool is_stale)
      : inventory_(inventory), storage_(inventory.storage()), at_(inventory.at(save_path)) {
    survey_ = {at_.path, inventory.examine(at_, is_stale)};
    if (is_stale && !at_.has(FileRole::kNotes)) {
      at_.files.push_back(parse_file_name(notes_path(at_.path)));
    }
  }

  PathSurvey survey(std::string_view meta_suffix) {
    std::set<std::string> live;
    for (StoredCheckpoint& checkpoint : survey_.checkpoints) {
      const FormatDriver& driver = driver_of(checkpoint.location.format);
      checkpoint.is_foreign = checkpoint.is_foreign || driver.writer == nullptr ||
                              (checkpoint.commit_point == at_.path && !owner_of_shard(inventory_, at_.path).empty());
      if (!checkpoint.is_partial_set()) {
        live.insert(checkpoint.commit_point);
        live.insert(checkpoint.shards.begin(), checkpoint.shards.end());
      }
      // An index can name any file. One in another folder may be another model's, whose index we do not see.
      std::erase_if(checkpoint.shards, [&](const std::string& shard) {
        return !checkpoint.is_foreign && (folder_of(shard) != folder_of(at_.path) ||
                                          origin_of(shard, driver, checkpoint.commit_point) == ShardOrigin::kForeign);
      });
    }
    for (const FolderFile& file : at_.files) {
      if (!live.contains(file.path)) {
        add(file);
      }
    }
    if (!meta_suffix.empty()) {
      add_graph(at_.path + "." + std::string(meta_suffix));
    }
    return std::move(survey_);
  }

 private:
  void add(const FolderFile& file) {
    const bool may_hold_parts = file.role == FileRole::kPlain && !save_path_of_parts(file.path).empty();
    if (file.is_lock() || file.role == FileRole::kIndex || (file.role == FileRole::kPlain && !may_hold_parts)) {
      return;
    }
    const std::optional<FileStatus> status = storage_.status(file.path);
    if (!status || status->is_folder != may_hold_parts) {
      return;
    }
    if (may_hold_parts) {
      add_parts(file.path);
    } else if (file.role == FileRole::kShard) {
      survey_.loose.push_back({file, *status, origin_of(file.path, *file.driver, "")});
    } else if (file.role == FileRole::kTemporary) {
      survey_.loose.push_back({file, *status, is_of_a_save(file) ? ShardOrigin::kUnknown : ShardOrigin::kForeign});
    } else if (file.role != FileRole::kMarker || (status->size == 0 && !storage_.is_locked(lock_path(file.path)))) {
      survey_.loose.push_back({file, *status});
    }
  }

  void add_graph(const std::string& path) {
    const std::optional<FileStatus> status = storage_.status(path);
    bool is_like_graph = false;
    // A MetaGraphDef starts with its first or second field.
    const auto is_checkpoint = [&](const FileHead& file) {
      is_like_graph = file.is_blank() || file.bytes.starts_with('\x0a') || file.bytes.starts_with('\x12');
      const FormatDriver* driver = recognise(file);
      return driver != nullptr && driver->writer != nullptr;
    };
    if (status && !status->is_folder && !test_file(storage_, path, is_checkpoint)) {
      survey_.loose.push_back({{path, FileRole::kGraph, at_.path},
                               *status,
                               is_like_graph ? ShardOrigin::kThisPath : ShardOrigin::kUnknown});
    }
  }

  void add_parts(const std::string& folder) {
    bool holds_only_parts = true;
    for (const std::string& path : paths_in_folder(storage_, folder)) {
      const std::optional<FileStatus> status = parse_part_file(path) ? storage_.status(path) : std::nullopt;
      // Other programs have parts too, but not with an index or a lock.
      if (status && !status->is_folder && parse_file_name(path).role != FileRole::kPlain) {
        survey_.loose.push_back({{path, FileRole::kPart, at_.path}, *status});
      } else {
        holds_only_parts = false;
      }
    }
    if (holds_only_parts) {
      survey_.loose.push_back(
          {{folder, FileRole::kPartsFolder, at_.path}, storage_.status(folder).value_or(FileStatus{})});
    }
  }

  /// `index` is the one that is known to name it, if any.
  ShardOrigin origin_of(const std::string& shard, const FormatDriver& driver, const std::string& index) const {
    const ShardScheme& scheme = *driver.shards;
    if (scheme.origin == nullptr) {
      return ShardOrigin::kThisPath;
    }
    const auto is_another = [&](const std::string& other) {
      // A link to the index is the same index.
      return other != index && (index.empty() || storage_.canonical(other) != storage_.canonical(index));
    };
    if (!scheme.free_index_ending.empty() && std::ranges::any_of(inventory_.indexes_naming(shard), is_another)) {
      return ShardOrigin::kForeign;
    }
    ShardOrigin origin = ShardOrigin::kForeign;
    try {
      test_file(storage_, shard, [&](const FileHead& file) {
        origin = !index.empty() && driver.recognises(file) ? ShardOrigin::kThisPath : scheme.origin(file);
        return true;
      });
    } catch (const NotFoundError&) {
      return origin;
    }
    // Only the lock has put it with this path.
    const bool is_borrowed = index.empty() && parse_file_name(shard).save_path != at_.path;
    return is_borrowed ? std::min(origin, ShardOrigin::kUnknown) : origin;
  }

  /// TensorFlow names all its temporary files so, and other programs may too.
  bool is_of_a_save(const FolderFile& file) const {
    if (file.driver != nullptr || file.target.ends_with(".meta") || base_name(file.target) == kUsualStateFile) {
      return true;
    }
    return test_file(storage_, file.path, [](const FileHead& head) {
      const FormatDriver* driver = recognise(head);
      return (driver != nullptr && driver->is_tensorflows) ||
             (!head.is_blank() && format::resembles_state_file(head.bytes));
    });
  }

  const Inventory& inventory_;
  Storage& storage_;
  PathFiles at_;
  PathSurvey survey_;
};

}  // namespace

const StoredCheckpoint* PathSurvey::whole() const {
  return !checkpoints.empty() && !checkpoints[0].is_foreign && checkpoints[0].complete() ? checkpoints.data() : nullptr;
}

PathSurvey survey_path(const Inventory& inventory, const std::string& save_path, bool is_stale,
                       std::string_view meta_suffix) {
  return Surveyor(inventory, save_path, is_stale).survey(meta_suffix);
}

std::string owner_of_shard(const Inventory& inventory, const std::string& save_path) {
  const std::string path = inventory.at(save_path).path;
  const FolderFile name = parse_file_name(path);
  const bool exists = inventory.has(path);
  if (exists || driver_by_extension(path) != nullptr) {
    for (const std::string& index : inventory.indexes_naming(path)) {
      if (save_path_of(index) != path) {
        return index;
      }
    }
  }
  if (!exists || name.role != FileRole::kShard || !name.driver->shards->free_index_ending.empty()) {
    return "";
  }
  const auto is_sibling = [&](const FolderFile& other) {
    return other.driver == name.driver && other.path != path &&
           (other.role == FileRole::kIndex || (other.role == FileRole::kShard && other.count == name.count));
  };
  return std::ranges::any_of(inventory.at(name.save_path).files, is_sibling)
             ? name.driver->shards->location(name.save_path, name.count).path
             : "";
}

}  // namespace tensorkeep
