#include "folder/removal.h"

#include <fmt/core.h>

#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/error.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep {

void remove_checkpoints(Storage& storage, const PathLock& lock, const PathSurvey& survey,
                        const std::function<bool(const StoredCheckpoint&)>& is_unwanted, bool voids_markers,
                        bool durable) {
  Evidence evidence{
      .holds_lock = true, .dead_holder = lock.dead_holder(), .is_superseded = true, .voids_markers = voids_markers};
  for (const StoredCheckpoint& checkpoint : survey.checkpoints) {
    if (is_unwanted(checkpoint)) {
      evidence.unwanted.insert(checkpoint.commit_point);
    } else if (!checkpoint.is_foreign) {
      evidence.is_superseded = evidence.voids_markers = false;
    }
  }
  remove_obsolete(storage, judge_files(survey, evidence), durable);
}

void clear_dead_save(const Inventory& inventory, const std::string& save_path, bool durable) {
  Storage& storage = inventory.storage();
  if (const std::optional<PathLock> lock = PathLock::take_at_once(storage, save_path)) {
    PathSurvey survey = survey_path(inventory, save_path, true);
    sweep(storage, survey, {.holds_lock = true, .dead_holder = lock->dead_holder()}, durable);
  }
}

PartsFolder::PartsFolder(Storage& storage, const std::string& save_path, bool durable)
    : storage_(storage), path_(parts_folder_path(save_path)) {
  make_folders(storage, folder_of(path_), durable);
  lock_.emplace(storage, path_);
  clear(lock_->dead_holder());
  if (storage.status(path_)) {
    path_ = parts_folder_path(save_path, true);
    lock_.emplace(storage, path_);
  }
  storage.make_folder(path_);
}

PartsFolder::~PartsFolder() {
  try {
    clear(0);
  } catch (const std::exception&) {
    // `tidy` clears what stays.
  }
}

std::string PartsFolder::part(int shard, int count) const {
  return driver_of(Format::kV1).shards->shard_path(join_path(path_, "part"), shard, count, 0);
}

void PartsFolder::clear(std::optional<double> dead_holder) {
  if (dead_holder) {
    PathSurvey survey = survey_path(Inventory::around(storage_, path_), path_);
    std::erase_if(survey.loose, [](const LooseFile& file) { return file.name.role < FileRole::kPart; });
    sweep(storage_, survey, {.dead_holder = dead_holder}, false);
  }
}

void train::remove_checkpoint(std::string_view path, const RemoveOptions& options) {
  const std::shared_ptr<Storage> storage = storage_for(path, options.io);
  const std::string save_path = save_path_of(path);
  if (base_name(save_path).empty()) {
    throw InvalidArgumentError(fmt::format("'{}' names a folder, not a checkpoint in it", path));
  }
  if (storage->traits().is_file_system && !is_folder(*storage, folder_of(path))) {
    return;
  }
  const PathLock lock(*storage, save_path);
  const Inventory inventory = Inventory::around(*storage, save_path);
  for (const FolderFile& file : inventory.at(save_path).files) {
    if (file.role == FileRole::kMarkerLock) {
      storage->try_lock(file.path);  // Releasing a dead one's lock removes its file.
    }
  }
  const auto is_meant = [&](const StoredCheckpoint& one) {
    return path == save_path || base_name(one.location.path) == base_name(path);
  };
  remove_checkpoints(*storage, lock, survey_path(inventory, save_path, false, options.meta_graph_suffix), is_meant,
                     true, options.durable);
}

}  // namespace tensorkeep
