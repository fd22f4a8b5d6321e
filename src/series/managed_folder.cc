#include "series/managed_folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/errors.h"
#include "core/text.h"
#include "folder/checkpoint_files.h"
#include "folder/folder_state.h"
#include "formats/file_names.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"

namespace tensorkeep::train {
namespace {

RetentionRules manager_rules(const ManagerOptions& options) {
  const double hours = options.keep_checkpoint_every_n_hours;
  return {.max_to_keep = options.max_to_keep, .spare_every_hours = hours == 0 ? std::nullopt : std::optional(hours)};
}

std::string without_suffix(const std::string& path, std::string_view suffix) {
  return path.substr(0, path.size() - suffix.size());
}

}  // namespace

ManagedFolder::ManagedFolder(std::string directory, const ManagerOptions& options)
    : directory_(std::move(directory)),
      name_(options.checkpoint_name),
      max_to_keep_(options.max_to_keep),
      keep_best_(options.keep_best),
      higher_is_better_(options.higher_is_better),
      state_file_{.io = options.save.write.io, .durable = options.save.write.durable},
      storage_(storage_for(directory_, state_file_.io)),
      retention_(manager_rules(options)) {
  state_file_.io.progress = nullptr;
  if (is_file(*storage_, directory_)) {
    throw InvalidArgumentError(fmt::format("{} is a file, but a manager needs a folder", directory_));
  }
  if (!base_name(directory_).empty() && is_file(*storage_, index_path(directory_))) {
    throw InvalidArgumentError(
        fmt::format("{} is a checkpoint, but a manager needs the folder that it is in", directory_));
  }
  refresh();
}

std::string ManagedFolder::state_version() const {
  return storage_->status(state_file_path(directory_, state_file_.latest_filename)).value_or(FileStatus{}).version;
}

void ManagedFolder::refresh() {
  std::string version = state_version();
  const Contents contents = list_contents();
  highest_on_disk_ = INT64_MIN;
  for (const std::string& path : contents.checkpoints) {
    if (path != unrecorded_) {
      highest_on_disk_ = step_in_series(path, name_).value_or(highest_on_disk_);
    }
  }
  if (version != state_version_) {
    load(contents);
    state_version_ = std::move(version);
  }
}

void ManagedFolder::adopt(const std::optional<CheckpointState>& state, const Contents& contents) {
  // Any other unlisted one may have been spared for good, or put back from a backup.
  std::set<std::string> ours;
  for (const std::string& path : rank_best(contents.checkpoints)) {
    ours.insert(path);
  }
  for (const auto& [name, notes] : notes_) {
    if (notes.pinned || keep_best_ == 0) {
      ours.insert(path_here(name));
    }
  }
  for (const KeptCheckpoint& kept : retention_.kept()) {
    ours.insert(path_here(kept.path));
  }
  retention_.set_kept({});
  if (state) {
    retention_.adopt(*state, directory_, name_, state_file_.io);
  }
  for (const KeptCheckpoint& kept : retention_.kept()) {
    ours.erase(path_here(kept.path));
  }
  // A plain save in the folder drops these from the state file.
  std::vector<KeptCheckpoint> all;
  for (const std::string& path : contents.checkpoints) {
    if (const std::optional<Presence> found =
            ours.contains(path) ? examine_checkpoint(*storage_, path) : std::nullopt) {
      all.push_back({path, found->modified});
    }
  }
  all.insert(all.end(), retention_.kept().begin(), retention_.kept().end());
  retention_.set_kept(std::move(all));
}

void ManagedFolder::load(const Contents& contents) {
  notes_.clear();
  recorded_.clear();
  state_damage_.clear();
  latest_.clear();
  std::optional<CheckpointState> state = read_trusted_state();
  if (!state && !contents.checkpoints.empty()) {
    state = state_from(contents);
    const std::string trouble = state_damage_.empty() ? directory_ + " has no state file" : state_damage_;
    warn(state_file_.io,
         fmt::format("{}; going by the folder, the newest checkpoint is {}", trouble, state->model_checkpoint_path));
  } else if (!state_damage_.empty()) {
    warn(state_file_.io, state_damage_);
  }
  if (state) {
    recorded_.assign(state->all_model_checkpoint_paths.rbegin(), state->all_model_checkpoint_paths.rend());
    // Checkpoints of another name are what TensorFlow's manager resumes from, so we do if we have none of our own.
    const auto is_foreign = [&](const std::string& path) { return !is_of_series(path, name_); };
    if (!contents.checkpoints.empty() || !std::ranges::all_of(recorded_, is_foreign)) {
      std::erase_if(recorded_, is_foreign);
    }
  }
  for (const std::string& path : contents.checkpoints) {
    if (contents.with_notes.contains(path) && !is_dead_attempt(path)) {
      notes_[base_name(path)] = read_keep_notes(*storage_, path, state_file_.io);
    }
  }
  adopt(state, contents);
  choose_latest();
  best_ = rank_best(listed());
}

/// Its save never returned, so its pin and its metric must not stand in the way of the run that repeats it.
bool ManagedFolder::is_dead_attempt(const std::string& path) const {
  const auto is_it = [&](const std::string& recorded) { return base_name(recorded) == base_name(path); };
  return std::ranges::none_of(recorded_, is_it) && is_file(*storage_, mark_path(path));
}

ManagedFolder::Contents ManagedFolder::list_contents() const {
  Contents contents;
  std::vector<std::string> paths;
  for (const std::string& name : storage_->list(directory_)) {
    if (!name.starts_with(name_)) {
      continue;
    }
    const std::string path = join_path(directory_, name);
    const std::string target = join_path(directory_, pending_target(name));
    if (name.ends_with(kKeepNotesSuffix)) {
      contents.with_notes.insert(without_suffix(path, kKeepNotesSuffix));
    } else if (target.ends_with(kKeepNotesSuffix) && is_of_series(without_suffix(target, kKeepNotesSuffix), name_)) {
      contents.pending_notes.push_back(path);
    } else {
      paths.push_back(path);
    }
  }
  const auto is_foreign = [&](const std::string& path) { return !step_in_series(path, name_); };
  std::erase_if(contents.with_notes, is_foreign);
  for (CheckpointFiles& files : group_checkpoint_files(*storage_, paths)) {
    if (is_foreign(files.path)) {
      continue;
    }
    if (files.has_index || files.format == Format::kV1) {
      contents.checkpoints.push_back(std::move(files.path));
    } else {
      contents.without_index.insert(std::move(files.path));
    }
  }
  // By number and not by file time, which copying a folder does not keep.
  std::ranges::stable_sort(contents.checkpoints, {},
                           [&](const std::string& path) { return step_in_series(path, name_); });
  return contents;
}

std::optional<CheckpointState> ManagedFolder::read_trusted_state() {
  const std::string path = state_file_path(directory_, state_file_.latest_filename);
  std::optional<format::StateFile> file;
  try {
    file = read_folder_state(*storage_, directory_, state_file_.latest_filename);
  } catch (const CorruptError& error) {
    state_damage_ = error.what();
  } catch (const UnsupportedError& error) {
    state_damage_ = error.what();
  }
  if (!file) {
    return std::nullopt;
  }
  std::vector<std::string>& paths = file->state.all_model_checkpoint_paths;
  if (paths.empty()) {
    paths.push_back(file->state.model_checkpoint_path);
  }
  if (file->checksum == format::ChecksumLine::kBroken) {
    state_damage_ = path + " was damaged or edited after it was written";
  } else if (paths.back() != file->state.model_checkpoint_path) {
    // TensorFlow's state files have no checksum, but they name the newest twice.
    state_damage_ = fmt::format("{} contradicts itself: it calls {} the newest, but lists {} last", path,
                                file->state.model_checkpoint_path, paths.back());
  }
  return state_damage_.empty() ? std::optional(std::move(file->state)) : std::nullopt;
}

CheckpointState ManagedFolder::state_from(const Contents& contents) const {
  const std::vector<std::string>& all = contents.checkpoints;
  CheckpointState state{all.back()};
  // Older ones may have been spared for good, so only those that must have been listed are taken in hand.
  for (std::size_t index = 0; index < all.size(); ++index) {
    if (all.size() - index <= max_to_keep_.value_or(all.size()) || contents.with_notes.contains(all[index])) {
      state.all_model_checkpoint_paths.push_back(all[index]);
    }
  }
  return state;
}

void ManagedFolder::choose_latest() {
  for (const std::string& path : recorded_) {
    const std::optional<Presence> found = examine_checkpoint(*storage_, path);
    if (found && (found->complete() || latest_.empty())) {
      latest_ = path;
    }
    if (found && found->complete()) {
      return;
    }
  }
}

std::vector<std::string> ManagedFolder::listed() const {
  std::vector<std::string> paths;
  for (const KeptCheckpoint& kept : retention_.kept()) {
    if (!damaged_.contains(base_name(kept.path))) {
      paths.push_back(kept.path);
    }
  }
  return paths;
}

const KeepNotes& ManagedFolder::notes_on(const std::string& path) const {
  static constexpr KeepNotes kNone;
  const auto found = notes_.find(base_name(path));
  return found == notes_.end() ? kNone : found->second;
}

std::string ManagedFolder::path_here(const std::string& path) const { return join_path(directory_, base_name(path)); }

std::vector<std::string> ManagedFolder::rank_best(const std::vector<std::string>& paths) const {
  std::multimap<double, std::string> ranking;
  for (const std::string& path : paths) {
    if (const std::optional<double> metric = notes_on(path).metric; metric && !std::isnan(*metric)) {
      ranking.emplace(higher_is_better_ ? -*metric : *metric, path);
    }
  }
  std::vector<std::string> best;
  for (auto entry = ranking.begin(); entry != ranking.end() && best.size() < keep_best_; ++entry) {
    if (checkpoint_exists(entry->second, state_file_.io)) {
      best.push_back(entry->second);
    }
  }
  return best;
}

FolderView ManagedFolder::view() const {
  FolderView view{latest_, listed(), best_, {}, highest_on_disk_};
  const auto count = [&](const std::string& path) {
    view.highest_number = std::max(view.highest_number, step_in_series(path, name_).value_or(INT64_MIN));
  };
  std::ranges::for_each(recorded_, count);
  for (const auto& [name, notes] : notes_) {
    count(name);
    if (notes.pinned) {
      view.pinned.push_back(path_here(name));
    }
  }
  std::ranges::sort(view.pinned, {}, [&](const std::string& path) { return step_in_series(path, name_); });
  return view;
}

std::vector<std::string> ManagedFolder::candidates() const {
  const Contents contents = list_contents();
  std::vector<std::string> paths = recorded_;
  paths.insert(paths.end(), contents.checkpoints.rbegin(), contents.checkpoints.rend());
  std::set<std::string> names;
  std::erase_if(paths, [&](const std::string& path) { return !names.insert(base_name(path)).second; });
  // A save that died leaves its mark or its lock. Other data has lost its index, and is no reason to start afresh.
  if (paths.empty()) {
    std::ranges::copy_if(contents.without_index, std::back_inserter(paths), [&](const std::string& path) {
      return !is_file(*storage_, mark_path(path)) && !is_file(*storage_, lock_path(path));
    });
  }
  if (paths.empty() && !state_damage_.empty()) {
    throw CorruptError(fmt::format("{}, and the folder has no checkpoint called {}; to start afresh, delete that file",
                                   state_damage_, quote(name_ + "-N")));
  }
  return paths;
}

void ManagedFolder::resumed(const std::string& path, const std::vector<std::string>& unreadable) {
  for (const std::string& damaged : unreadable) {
    damaged_.insert(base_name(damaged));
  }
  if (!is_of_series(path, name_)) {
    warn(state_file_.io,
         fmt::format("resuming from {}, as the folder has no checkpoint called {}", path, quote(name_ + "-N")));
  } else if (const std::optional<Presence> found =
                 is_dead_attempt(path) ? examine_checkpoint(*storage_, path) : std::nullopt) {
    // The run now rests on it, so it is no leftover.
    std::vector<KeptCheckpoint> kept = retention_.kept();
    kept.push_back({path, found->modified});
    retention_.set_kept(std::move(kept));
    notes_[base_name(path)] = read_keep_notes(*storage_, path, state_file_.io);
  }
  latest_ = path;
  best_ = rank_best(listed());
}

std::unique_ptr<SeriesSave> ManagedFolder::before_write(const std::string& path, const KeepNotes& notes) {
  const Contents contents = list_contents();
  if (std::ranges::count(contents.checkpoints, path) == 0) {
    unrecorded_ = path;
  } else if (!damaged_.contains(base_name(path)) && !is_dead_attempt(path)) {
    refuse_to_overwrite_pin(*storage_, path, state_file_.io);
    const double old = notes_on(path).metric.value_or(NAN);
    const double now = notes.metric.value_or(NAN);
    if (std::ranges::count(best_, path) != 0 && !(higher_is_better_ ? now >= old : now <= old)) {
      throw InvalidArgumentError(fmt::format(
          "{} is one of the best, with the metric {}, so only a save with as good a metric can overwrite it", path,
          old));
    }
  }
  clear_stray_notes(contents);
  return std::make_unique<SeriesSave>(SaveTarget{path, name_, state_file_});
}

void ManagedFolder::clear_stray_notes(const Contents& contents) {
  for (const std::string& file : contents.pending_notes) {
    remove_quietly(*storage_, file);
  }
  const std::set<std::string> present(contents.checkpoints.begin(), contents.checkpoints.end());
  for (const std::string& other : contents.with_notes) {
    if (!present.contains(other)) {
      remove_quietly(*storage_, other + std::string(kKeepNotesSuffix));
      notes_.erase(base_name(other));
    }
  }
}

void ManagedFolder::record(SeriesSave& save, const std::string& path, const KeepNotes& notes) {
  write_keep_notes(*storage_, path, notes, state_file_.durable);
  damaged_.erase(base_name(path));
  notes_.erase(base_name(path));
  std::vector<std::string> before = listed();
  std::erase_if(before, [&](const std::string& other) { return base_name(other) == base_name(path); });
  before.push_back(path);
  if (!notes.empty()) {
    notes_[base_name(path)] = notes;
  }
  std::vector<std::string> best = rank_best(before);

  const auto standing = [&](const std::string& other) {
    if (damaged_.contains(base_name(other))) {
      return Standing::kDamaged;
    }
    // A manager that was restarted without keep_best cannot tell which are the best, so it keeps all that may be.
    const bool is_best = keep_best_ == 0 ? notes_on(other).metric.has_value() : std::ranges::count(best, other) != 0;
    return is_best ? Standing::kProtected : Standing::kOrdinary;
  };
  try {
    retention_.record(save, path, standing);
  } catch (...) {
    // Its number is not used up.
    notes_.erase(base_name(path));
    remove_quietly(*storage_, path + std::string(kKeepNotesSuffix));
    throw;
  }

  const std::vector<std::string> after = listed();
  const std::set<std::string> still_listed(after.begin(), after.end());
  for (const std::string& name : damaged_) {
    before.push_back(path_here(name));
  }
  for (const std::string& other : before) {
    if (!still_listed.contains(other) && notes_.erase(base_name(other)) != 0) {
      remove_quietly(*storage_, other + std::string(kKeepNotesSuffix));
    }
  }
  recorded_.assign(after.rbegin(), after.rend());
  state_damage_.clear();
  state_version_ = state_version();
  unrecorded_.clear();
  latest_ = path;
  best_ = std::move(best);
}

void ManagedFolder::set_pinned(const std::string& prefix, bool pinned) {
  const std::string path = path_here(prefix);
  const bool is_here = folder_of(prefix).empty() ||
                       resolved_checkpoint_path(*storage_, prefix) == resolved_checkpoint_path(*storage_, path);
  if (!is_here || !step_in_series(path, name_) || !examine_checkpoint(*storage_, path)) {
    throw NotFoundError(fmt::format("{} is not one of the checkpoints {}-N", prefix, path_here(name_)));
  }
  KeepNotes notes = read_keep_notes(*storage_, path, state_file_.io);
  notes.pinned = pinned;
  if (pinned) {
    // Or it might pass for a dead save's. The notes' sync covers this too.
    storage_->remove(mark_path(path));
  }
  write_keep_notes(*storage_, path, notes, state_file_.durable);
  notes_.erase(base_name(path));
  if (!notes.empty()) {
    notes_[base_name(path)] = notes;
  }
}

}  // namespace tensorkeep::train
