#include "series/series_save.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <set>

#include "core/errors.h"
#include "folder/commit.h"
#include "folder/removal.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"

namespace tensorkeep::train {
namespace {

/// A series writes nothing else, so it deletes nothing else.
bool is_series_checkpoint(const StoredCheckpoint& checkpoint) {
  return !checkpoint.is_foreign && driver_of(checkpoint.location.format).is_tensorflows;
}

std::string name_of_save(const std::string& path) { return base_name(save_path_of(path)); }

}  // namespace

MarkerVerdict judge_marker(Storage& storage, const FolderState& state, const PathSurvey& survey, double marked) {
  if (state.condition == FolderState::Condition::kMissing) {
    return MarkerVerdict::kInDoubt;
  }
  if (state.condition != FolderState::Condition::kSound || state.save_names.contains(base_name(survey.path))) {
    return MarkerVerdict::kListed;
  }
  // A marker that is younger than its checkpoint was set to delete just that one. Otherwise a program that knows no
  // markers may have saved since, and have written this checkpoint and preserved it.
  const auto is_later = [&](const std::optional<StoredCheckpoint>& one) {
    return one && time_of(storage, *one) > marked;
  };
  const auto is_later_in_series = [&](const StateEntry& entry) {
    return is_one_series(std::array{survey.path, entry.path}) && is_later(examine_checkpoint(storage, entry.path));
  };
  return std::ranges::any_of(survey.checkpoints, is_later) && std::ranges::any_of(state.entries(), is_later_in_series)
             ? MarkerVerdict::kInDoubt
             : MarkerVerdict::kUnlisted;
}

SeriesSave::SeriesSave(Series& series, const SeriesRequest& request)
    : series_(series),
      request_(request),
      storage_(series.storage()),
      options_(series.options().state_file),
      prefix_(join_path(series.options().folder, base_name(request.prefix))) {
  const auto list = [&] { return request.listed != nullptr ? *request.listed : series.list(); };
  std::tie(lock_, inventory_) =
      enter_folder(storage_, marker_of(prefix_), PathLock::Wait::kForTidy, list, options_.durable);
  clear_dead_saves();
  // The marker must not lay claim to what is there already.
  const auto is_there = [&](const FolderFile& file) {
    return (file.role == FileRole::kPlain || file.role == FileRole::kIndex || file.role == FileRole::kShard) &&
           storage_.status(file.path);
  };
  if (std::ranges::none_of(inventory_->at(prefix_).files, is_there) &&
      std::ranges::none_of(inventory_->at(prefix_ + "." + series.options().meta_graph_suffix).files, is_there)) {
    write_file(storage_, marker_of(prefix_), "", false);
    sync();
  }
}

SeriesSave::~SeriesSave() {
  try {
    if (!is_published_) {
      surplus_lock_.reset();
      series_.look_again();
      resolve_marker(series_.list(), prefix_, false);
    }
  } catch (const std::exception&) {
    // The marker stays for the next save.
  }
}

/// Besides its checkpoints, a save locks and writes their graphs, their parts, and with a `save_op` their V1 shards.
bool SeriesSave::is_series_path(const std::string& path) const {
  const SeriesOptions& series = series_.options();
  const std::string meta = "." + series.meta_graph_suffix;
  const std::string without_meta = path.ends_with(meta) ? path.substr(0, path.size() - meta.size()) : path;
  return is_of_series(without_meta, series.name) || is_of_series(save_path_of_parts(path), series.name) ||
         is_of_series(parse_file_name(path).save_path, series.name);
}

void SeriesSave::clear_dead_saves() {
  for (const auto& [path, at] : inventory_->paths()) {
    const bool is_marked = at.has(FileRole::kMarker) || (at.has(FileRole::kMarkerLock) && path != prefix_);
    const bool has_lone_notes = at.has(FileRole::kNotes) && at.files.size() == 1;
    const bool is_littered = at.has(FileRole::kLock) || at.has(FileRole::kPending) || has_lone_notes;
    if ((!is_marked && !is_littered) || !is_series_path(path)) {
      continue;
    }
    warn_of_failure("the files of an interrupted save could not be deleted", [&, &path = path] {
      const bool is_own = path == prefix_;
      const std::optional<PathLock> dead =
          is_marked && !is_own ? PathLock::take_at_once(storage_, marker_of(path)) : std::nullopt;
      if (is_marked && !is_own && !dead) {
        return;
      }
      if (is_marked && is_file(storage_, marker_of(path))) {
        resolve_marker(*inventory_, path, is_own && request_.needs_empty_path);
      } else if (is_littered) {
        clear_dead_save(*inventory_, path, options_.durable);
      }
    });
  }
}

/// Clears the unfinished files under a marker whose lock this process holds. The marker stays only on an orphan.
/// With `must_go` even a whole checkpoint goes at once, unless it is listed.
void SeriesSave::resolve_marker(const Inventory& inventory, const std::string& prefix, bool must_go) {
  const std::string marker = marker_of(prefix);
  // Only its own step is worth a save's wait. Another is left for a later save.
  const bool is_own = prefix == prefix_;
  const std::optional<PathLock> lock =
      is_own ? PathLock::try_take(storage_, prefix) : PathLock::take_at_once(storage_, prefix);
  const std::optional<FileStatus> marked = lock ? storage_.status(marker) : std::nullopt;
  if (!lock || !marked) {
    return;
  }
  PathSurvey survey = survey_path(inventory, prefix, true, series_.options().meta_graph_suffix);
  MarkerVerdict verdict = judge_marker(storage_, series_.state(), survey, marked->modified);
  // Doubt about its own step would block a save for good, as in a copy of the folder, whose times are new.
  if (verdict == MarkerVerdict::kInDoubt && (must_go || (is_own && !series_.state().parses()))) {
    verdict = MarkerVerdict::kUnlisted;
  }

  Evidence evidence{
      .holds_lock = true, .dead_holder = lock->dead_holder(), .is_marked = verdict != MarkerVerdict::kListed};
  bool has_orphan = false;
  for (const StoredCheckpoint& checkpoint : survey.checkpoints) {
    if (verdict != MarkerVerdict::kUnlisted || !is_series_checkpoint(checkpoint) || !checkpoint.complete()) {
      continue;
    }
    if (must_go) {
      evidence.unwanted.insert(checkpoint.commit_point);
    } else {
      has_orphan = true;
      orphans_.push_back(checkpoint.location.path);
    }
  }
  sweep(storage_, survey, evidence, options_.durable);
  if (!has_orphan) {
    sync();
    storage_.remove(marker);
  } else if (!is_own) {
    // It is now younger than the checkpoint, so the verdict stands however often the deletion fails.
    publish_file(storage_, marker, "", false);
  }
}

bool SeriesSave::mark_surplus(const std::vector<std::string>& surplus, std::vector<KeptCheckpoint>& entries) {
  // With the lock held from here on, one listing of an object store serves the notes, the state file and the deletion.
  surplus_lock_.reset();
  if (!surplus.empty() && !storage_.traits().is_file_system) {
    if (std::optional<PathLock> lock =
            PathLock::take_at_once(storage_, inventory_->at(save_path_of(surplus[0])).path)) {
      surplus_lock_.emplace(surplus[0], std::move(*lock));
    }
  }
  for (const std::string& path : surplus) {
    write_file(storage_, marker_of(path), "", false);
  }
  series_.look_again();
  std::set<std::string> pinned;
  for (const std::string& path : surplus) {
    if (read_keep_notes(storage_, path, options_.io).pinned) {
      storage_.remove(marker_of(path));
      pinned.insert(path);
    }
  }
  for (KeptCheckpoint& entry : entries) {
    entry.kind = pinned.contains(entry.path) ? RetentionClass::kProtected : entry.kind;
  }
  if (!surplus.empty()) {
    sync();
  }
  return pinned.empty();
}

void SeriesSave::publish(const std::function<CheckpointState()>& next_state) {
  const std::string path = state_file_path(series_.options().folder, options_.latest_filename);
  publish_side_file(
      storage_, path, [&] { return state_file_text(storage_, path, next_state(), options_); }, options_.durable,
      &*inventory_);
  is_published_ = true;
}

void SeriesSave::remove(const std::vector<std::string>& surplus, const std::vector<KeptCheckpoint>& entries) {
  std::set<std::string> judged;
  for (const KeptCheckpoint& entry : orphans_.empty() ? std::vector<KeptCheckpoint>() : entries) {
    judged.insert(name_of_save(entry.path));
  }
  std::vector<std::string> doomed = surplus;
  std::set<std::string> resolved = {marker_of(prefix_)};
  for (const std::string& orphan : orphans_) {
    if (!judged.contains(name_of_save(orphan)) &&
        (!request_.class_of || request_.class_of(orphan) == RetentionClass::kOrdinary)) {
      doomed.push_back(orphan);
    } else {
      resolved.insert(marker_of(orphan));
    }
  }
  for (const std::string& path : doomed) {
    resolved.erase(marker_of(path));
    warn_of_failure(fmt::format("the old checkpoint {} could not be deleted", path), [&] {
      remove_if_marked(path);
      resolved.insert(marker_of(path));
    });
  }
  warn_of_failure(prefix_ + " is saved, but tidying up after it failed", [&] {
    if (!doomed.empty()) {
      sync();
    }
    std::ranges::for_each(resolved, [&](const std::string& marker) { storage_.remove(marker); });
  });
}

PathLock SeriesSave::lock_for_removal(const std::string& path) {
  const std::string prefix = inventory_->at(save_path_of(path)).path;
  if (storage_.traits().is_file_system) {
    return {storage_, prefix};
  }
  if (surplus_lock_ && surplus_lock_->first == path) {
    return std::move(std::exchange(surplus_lock_, std::nullopt)->second);
  }
  std::optional<PathLock> lock = PathLock::take_at_once(storage_, prefix);
  if (!lock) {
    throw IoError("the lease on it has not expired, so it is left for a later save", EBUSY);
  }
  return std::move(*lock);
}

void SeriesSave::remove_if_marked(const std::string& path) {
  const std::string prefix = inventory_->at(save_path_of(path)).path;
  const PathLock lock = lock_for_removal(path);
  // Whoever has pinned or rewritten it since has taken its marker.
  if (!is_file(storage_, marker_of(path))) {
    return;
  }
  const auto is_meant = [&](const StoredCheckpoint& one) {
    return is_series_checkpoint(one) && base_name(one.location.path) == base_name(path);
  };
  remove_checkpoints(storage_, lock, survey_path(*inventory_, prefix, true, series_.options().meta_graph_suffix),
                     is_meant, false, options_.durable);
}

std::string SeriesSave::marker_of(const std::string& path) const {
  return marker_path(join_path(series_.options().folder, name_of_save(path)), options_.latest_filename);
}

/// A marker must be on disk before what it is about, and leave it only afterwards.
void SeriesSave::sync() const {
  if (options_.durable) {
    storage_.sync_folder(series_.options().folder);
  }
}

void SeriesSave::warn_of_failure(std::string_view consequence, const std::function<void()>& action) const {
  try {
    action();
  } catch (const Error& error) {
    warn(options_.io, fmt::format("{}: {}", consequence, error.what()));
  }
}

}  // namespace tensorkeep::train
