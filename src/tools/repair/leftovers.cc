#include "tools/repair/leftovers.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <set>

#include "folder/folder_state.h"
#include "folder/obsolete_files.h"
#include "folder/path_lock.h"
#include "series/series_save.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tools/repair/unfinished_save.h"

namespace tensorkeep {
namespace {

using Action = TidyStep::Action;

class LeftoverClearer {
 public:
  LeftoverClearer(std::shared_ptr<Storage> storage, std::string folder, const TidyOptions& options)
      : storage_(std::move(storage)), folder_(std::move(folder)), options_(options), found_{{*storage_, folder_}} {}

  Leftovers clear() {
    const bool has_finished = finish_saves();
    // A running save marks its surplus without locking it, and a listing may miss a lock that comes or goes meanwhile.
    // So a marker is dead only if it was there before a listing that shows no running save, and is still the same file.
    dead_markers_ = marker_versions();
    if (has_finished || !dead_markers_.empty()) {
      found_.inventory = {*storage_, folder_};
    }
    const std::set<std::string> running = running_paths();
    if (!running.empty()) {
      dead_markers_.clear();
    }
    for (const auto& [path, at] : inventory().paths()) {
      if (running.contains(path)) {
        keep_running(path);
      } else if (at.files.size() > 1 || !at.has(FileRole::kPlain) || !save_path_of_parts(path).empty()) {
        clear_path(at);
      }
    }
    return std::move(found_);
  }

 private:
  const Inventory& inventory() const { return found_.inventory; }

  std::map<std::string, std::string> marker_versions() const {
    std::map<std::string, std::string> versions;
    for (const auto& [path, at] : inventory().paths()) {
      for (const FolderFile& file : at.files) {
        if (const auto status = file.role == FileRole::kMarker ? storage_->status(file.path) : std::nullopt) {
          versions[file.path] = status->version;
        }
      }
    }
    return versions;
  }

  /// A lock that has gone since the listing counts too: its job may have begun the next save.
  std::set<std::string> running_paths() {
    const auto is_live_lock = [&](const FolderFile& file) { return file.is_lock() && !dead_lock(file.path); };
    std::set<std::string> running;
    for (const auto& [path, at] : inventory().paths()) {
      if (path != tidy_path(folder_) && std::ranges::any_of(at.files, is_live_lock)) {
        running.insert(path);
        found_.is_busy = true;
      }
    }
    return running;
  }

  /// Returns whether it has changed the folder. Those that it does not finish keep all their files.
  bool finish_saves() {
    bool has_changed = false;
    for (const auto& [path, at] : inventory().paths()) {
      const std::optional<UnfinishedSave> save = find_unfinished_save(storage_, inventory(), at, options_.io);
      // A save of ours that did not return has promised to leave the old checkpoint, and nothing else.
      if (!save || (save->is_blocked && parse_file_name(save->leftover).role == FileRole::kPending)) {
        continue;
      }
      TidyStep step{Action::kKeep, save->leftover,
                    fmt::format("a complete save of {} that lacks only its last rename", base_name(save->save_path))};
      const auto is_recent = [&](const std::string& file) {
        return !has_rested(storage_->status(file).value_or(FileStatus{}));
      };
      if (save->is_blocked) {
        step.reason +=
            ", but a whole checkpoint or another file is at that path; move that away to have it finished, or delete "
            "this";
      } else if (!save->renames.empty() && !storage_->traits().is_file_system) {
        step.reason += fmt::format(", which this storage cannot do; copy {} to {}", save->renames.begin()->second,
                                   save->renames.begin()->first);
      } else if (!dead_lock(lock_path(path)) && std::ranges::any_of(save->files, is_recent)) {
        step.reason += ", but " + too_recent();
      } else if (!options_.apply || finish(at, *save)) {
        step.action = Action::kFinish;
        has_changed = has_changed || options_.apply;
      }
      if (step.action == Action::kKeep || !options_.apply) {
        needed_.insert(save->files.begin(), save->files.end());
      }
      found_.steps.push_back(std::move(step));
    }
    return has_changed;
  }

  bool finish(const PathFiles& at, const UnfinishedSave& save) {
    announce();
    return finish_save(storage_, inventory(), at, save, options_.io);
  }

  /// Only a marker can condemn a graph here, so no other is worth a look.
  static std::string_view meta_suffix(const PathFiles& at) { return at.has(FileRole::kMarker) ? "meta" : ""; }

  void clear_path(const PathFiles& at) {
    std::vector<std::string> dead_locks;
    for (const FolderFile& file : at.files) {
      if (file.is_lock() && dead_lock(file.path)) {
        dead_locks.push_back(file.path);
      }
    }
    std::vector<Verdict> verdicts =
        judge(survey_path(inventory(), at.path, false, meta_suffix(at)), dead_lock(lock_path(at.path)));
    const bool has_work = !dead_locks.empty() || std::ranges::any_of(verdicts, &Verdict::is_obsolete);
    if (options_.apply && has_work && !apply(at.path, dead_locks, verdicts)) {
      keep_running(at.path);
      return;
    }
    for (Verdict& verdict : verdicts) {
      found_.steps.push_back({verdict.is_obsolete ? Action::kRemove : Action::kKeep, std::move(verdict.path),
                              std::move(verdict.reason), verdict.bytes});
    }
    for (const std::string& lock : dead_locks) {
      found_.steps.push_back({Action::kRemove, lock, "the lock of a save that died"});
    }
  }

  /// Returns false if a save has begun meanwhile. Releasing a lock removes its file.
  bool apply(const std::string& path, const std::vector<std::string>& dead_locks, std::vector<Verdict>& verdicts) {
    announce();
    if (path == tidy_path(folder_)) {
      return true;
    }
    std::vector<std::unique_ptr<StorageLock>> held;
    for (const std::string& lock : dead_locks) {
      if (lock != lock_path(path) && !held.emplace_back(storage_->try_lock(lock))) {
        return false;
      }
    }
    const std::optional<PathLock> lock = PathLock::try_take(*storage_, path);
    if (!lock) {
      return false;
    }
    // A whole save may have come and gone since the first look, and one that died may not have synced its index.
    verdicts = judge(survey_path(inventory(), path, true, meta_suffix(inventory().at(path))), lock->dead_holder());
    storage_->sync_folder(folder_);
    remove_obsolete(*storage_, verdicts, true);
    return true;
  }

  std::vector<Verdict> judge(PathSurvey survey, std::optional<double> dead_holder) {
    std::erase_if(survey.loose, [&](const LooseFile& file) {
      const auto dead = dead_markers_.find(file.name.path);
      return file.name.role == FileRole::kMarker &&
             (dead == dead_markers_.end() || dead->second != file.status.version);
    });
    Evidence evidence{.dead_holder = dead_holder, .needed = needed_};
    weigh_markers(survey, evidence);
    std::vector<Verdict> certain = judge_files(survey, evidence);
    evidence.has_rested = true;
    std::vector<Verdict> if_rested = judge_files(survey, evidence);

    // With no lock to go by, only time tells a dead save from a running one.
    std::set<std::string> waiting;
    std::ranges::set_difference(obsolete_paths(if_rested), obsolete_paths(certain),
                                std::inserter(waiting, waiting.end()));
    const auto is_recent = [&](const LooseFile& file) {
      return waiting.contains(file.name.path) && !file.status.is_folder && !has_rested(file.status);
    };
    if (std::ranges::none_of(survey.loose, is_recent)) {
      return if_rested;
    }
    std::ranges::for_each(waiting, [&](const std::string& path) { certain.push_back({path, false, too_recent()}); });
    return certain;
  }

  /// A marker stays only on a whole checkpoint that its series is going to delete, which `tidy` never does.
  void weigh_markers(const PathSurvey& survey, Evidence& evidence) {
    bool is_orphan = false;
    for (const LooseFile& file : survey.loose) {
      if (file.name.role != FileRole::kMarker) {
        continue;
      }
      const std::string tail = file.name.path.substr(marker_path(survey.path).size());
      const train::MarkerVerdict verdict =
          train::judge_marker(*storage_, state(tail.size() > 1 ? tail.substr(1) : std::string(kUsualStateFile)), survey,
                              file.status.modified);
      evidence.voids_markers = true;
      evidence.is_marked = evidence.is_marked || verdict != train::MarkerVerdict::kListed;
      is_orphan = is_orphan || (verdict == train::MarkerVerdict::kUnlisted && survey.whole() != nullptr);
    }
    evidence.voids_markers = evidence.voids_markers && !is_orphan;
  }

  const FolderState& state(const std::string& name) {
    auto known = states_.find(name);
    if (known == states_.end() || known->second.is_outdated(*storage_)) {
      known = states_.insert_or_assign(name, read_folder_state(*storage_, folder_, name)).first;
    }
    return known->second;
  }

  /// As PathLock::dead_holder, without taking the lock. One that is released and taken again meanwhile is another file.
  std::optional<double> dead_lock(const std::string& lock) const {
    const std::optional<FileStatus> status = inventory().has(lock) ? storage_->status(lock) : std::nullopt;
    return status && !status->is_folder && !storage_->is_locked(lock) && has_version(*storage_, lock, status->version)
               ? std::optional(time_of_lock(*storage_, *status))
               : std::nullopt;
  }

  /// A file of unknown age counts as new.
  bool has_rested(const FileStatus& file) const {
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    return options_.older_than_minutes == 0 ||
           (file.modified != 0 && now.count() - file.modified >= options_.older_than_minutes * 60);
  }

  std::string too_recent() {
    found_.is_busy = true;
    return fmt::format("its save may be running: it wrote within the last {} minutes (see --older-than)",
                       options_.older_than_minutes);
  }

  void keep_running(const std::string& path) {
    found_.is_busy = true;
    found_.steps.push_back({Action::kKeep, path, "a save holds its lock"});
  }

  /// Tells saves that the locks which we are about to take are not another save's, so that they wait for them.
  void announce() {
    if (!own_lock_) {
      own_lock_.emplace(*storage_, tidy_path(folder_), PathLock::Wait::kForAnyone);
    }
  }

  std::shared_ptr<Storage> storage_;
  std::string folder_;
  const TidyOptions& options_;
  Leftovers found_;
  std::set<std::string> needed_;
  std::map<std::string, FolderState> states_;
  /// With their FileStatus::version.
  std::map<std::string, std::string> dead_markers_;
  std::optional<PathLock> own_lock_;
};

}  // namespace

Leftovers clear_leftovers(const std::shared_ptr<Storage>& storage, const std::string& folder,
                          const TidyOptions& options) {
  return LeftoverClearer(storage, folder, options).clear();
}

}  // namespace tensorkeep
