#include "series/managed_folder.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/errors.h"
#include "core/text.h"
#include "folder/file_owner.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep::train {
namespace {

RetentionRules manager_rules(const ManagerOptions& options) {
  const double hours = options.keep_checkpoint_every_n_hours;
  return {.max_to_keep = options.max_to_keep, .preserve_every_hours = hours == 0 ? std::nullopt : std::optional(hours)};
}

SeriesOptions manager_series(std::string directory, const ManagerOptions& options) {
  SeriesOptions series{std::move(directory),
                       options.checkpoint_name,
                       {.io = options.save.write.io, .durable = options.save.write.durable}};
  series.state_file.io.progress = nullptr;
  return series;
}

bool are_same_notes(const std::pair<const std::string, KeepNotes>& a,
                    const std::pair<const std::string, KeepNotes>& b) {
  return a.first == b.first && a.second.pinned == b.second.pinned &&
         a.second.metric.has_value() == b.second.metric.has_value() &&
         !std::islessgreater(a.second.metric.value_or(0), b.second.metric.value_or(0));
}

}  // namespace

ManagedFolder::ManagedFolder(std::string directory, const ManagerOptions& options)
    : series_(manager_series(std::move(directory), options)),
      retention_(manager_rules(options)),
      keep_best_(options.keep_best),
      higher_is_better_(options.higher_is_better) {
  const std::string& folder = series_.options().folder;
  if (is_file(series_.storage(), folder)) {
    throw InvalidArgumentError(fmt::format("{} is a file, but a manager needs a folder", folder));
  }
  if (!base_name(folder).empty() && find_by_prefix(series_.storage(), folder)) {
    throw InvalidArgumentError(fmt::format("{} is a checkpoint, but a manager needs the folder that it is in", folder));
  }
  refresh();
}

void ManagedFolder::refresh() {
  const ListedStorage::Visit visiting = series_.visit();
  series_.look_again();
  for (int count = 1;; ++count) {
    const std::map<std::string, KeepNotes> notes_before = notes_;
    const bool has_changed = !state_ || state_->is_outdated(series_.storage());
    if (has_changed) {
      state_ = series_.state();
    }
    look();
    if (!has_changed && std::ranges::equal(notes_, notes_before, are_same_notes)) {
      return;
    }
    // Another process may have saved, and deleted what the state file listed, while we looked.
    if (!is_overtaken(count)) {
      load();
      if (recorded_.empty() || latest_ == recorded_[0] || !is_overtaken(count)) {
        return;
      }
    }
  }
}

bool ManagedFolder::is_overtaken(int look) const {
  series_.look_again();
  return state_ && state_->is_overtaken(series_.storage(), look);
}

void ManagedFolder::look() {
  const Inventory& inventory = inventory_.emplace(series_.list());
  on_disk_.clear();
  notes_.clear();
  std::vector<std::string> noted;
  for (const auto& [path, at] : inventory.paths()) {
    if (step_of(path) && at.has(FileRole::kNotes)) {
      noted.push_back(notes_path(path));
    }
  }
  series_.fetch_together(noted);
  for (const auto& [path, at] : inventory.paths()) {
    for (Location& found : step_of(path) ? inventory.named_checkpoints(at) : std::vector<Location>()) {
      if (!driver_of(found.format).is_tensorflows) {
        continue;
      }
      if (at.has(FileRole::kNotes)) {
        notes_[base_name(found.path)] = read_keep_notes(series_.storage(), found.path, io());
      }
      on_disk_.push_back(std::move(found.path));
    }
  }
  // By number and not by file time, which copying a folder does not keep.
  std::ranges::stable_sort(on_disk_, {}, [&](const std::string& path) { return step_of(path); });
}

std::string ManagedFolder::distrust_of(const FolderState& state) const {
  // TensorFlow's state files have no checksum, but they name the newest twice.
  return state.trouble.empty() && !state.listed.empty() && state.listed.back().path != state.newest.path
             ? fmt::format("{} contradicts itself: it calls {} the newest, but lists {} last", state.path,
                           state.newest.path, state.listed.back().path)
             : state.trouble;
}

void ManagedFolder::load() {
  const FolderState& state = state_.value();
  state_damage_ = distrust_of(state);
  const bool is_trusted = state.parses() && state_damage_.empty();
  recorded_.clear();
  if (is_trusted) {
    std::ranges::transform(state.entries(), std::back_inserter(recorded_), &StateEntry::path);
    // Checkpoints of another name are what TensorFlow's manager resumes from, so we do if we have none of our own.
    const auto is_foreign = [&](const std::string& path) { return !is_of_series(path, series_.options().name); };
    if (!on_disk_.empty() || !std::ranges::all_of(recorded_, is_foreign)) {
      std::erase_if(recorded_, is_foreign);
    }
  } else if (!on_disk_.empty()) {
    recorded_ = on_disk_;
    warn(io(), fmt::format("{}; going by the folder, the newest checkpoint is {}",
                           state_damage_.empty() ? series_.options().folder + " has no state file" : state_damage_,
                           on_disk_.back()));
  } else if (!state_damage_.empty()) {
    warn(io(), state_damage_);
  }
  std::ranges::reverse(recorded_);

  dead_attempts_.clear();
  for (const std::string& path : on_disk_) {
    if (inventory_->has(marker_path(save_path_of(path)))) {
      dead_attempts_.insert(base_name(path));
    }
  }
  std::ranges::for_each(recorded_, [&](const std::string& path) { dead_attempts_.erase(base_name(path)); });
  take_charge(is_trusted);
  choose_latest();
  best_ = rank_best(listed());
}

/// Retention gets what TensorFlow's manager would delete in time: the entries that were saved after the last preserved
/// checkpoint. A Saver's entries have no times, and so stay. To these come the checkpoints that this manager had in
/// hand before, and those whose metric shows that a manager has. One that is listed only for its pin has the time 0,
/// and is let go again with that pin.
void ManagedFolder::take_charge(bool is_trusted) {
  const double now = retention_.rules.clock();
  std::map<std::string, double> ours;
  for (const KeptCheckpoint& kept : retention_.kept) {
    if (kept.time != 0) {
      ours.emplace(base_name(kept.path), kept.time);
    }
  }
  if (is_trusted && (state_->last_preserved != 0 || ours.empty())) {
    retention_.last_preserved = std::min(now, state_->last_preserved);
  }
  std::vector<KeptCheckpoint> entries = is_trusted ? series_.own_entries(*state_) : std::vector<KeptCheckpoint>();
  std::erase_if(entries, [&](KeptCheckpoint& entry) {
    const auto known = ours.find(base_name(entry.path));
    entry.time = known != ours.end() && entry.time == 0 ? known->second : std::min(entry.time, now);
    return known == ours.end() && entry.time <= retention_.last_preserved && notes_on(entry.path).empty();
  });
  std::set<std::string> is_listed;
  std::ranges::for_each(entries, [&](const KeptCheckpoint& entry) { is_listed.insert(base_name(entry.path)); });

  // An unlisted one with a lesser metric may have been put back from a backup.
  const std::vector<std::string> best = rank_best(on_disk_);
  retention_.kept.clear();
  for (const std::string& path : on_disk_) {
    const KeepNotes notes = notes_on(path);
    const bool is_noted =
        notes.pinned || (notes.metric && (!is_trusted || keep_best_ == 0 || std::ranges::count(best, path) != 0));
    const auto known = ours.find(base_name(path));
    if ((is_noted || known != ours.end()) && !is_listed.contains(base_name(path))) {
      retention_.kept.push_back({path, known != ours.end() ? known->second : notes.metric ? now : 0});
    }
  }
  retention_.kept.insert(retention_.kept.end(), entries.begin(), entries.end());
}

void ManagedFolder::choose_latest() {
  latest_.clear();
  for (const std::string& path : recorded_) {
    const std::optional<StoredCheckpoint> found = examine_checkpoint(series_.storage(), path);
    const bool is_whole = found && found->complete() && !damaged_.contains(base_name(path));
    latest_ = found && (is_whole || latest_.empty()) ? path : latest_;
    if (is_whole) {
      return;
    }
  }
}

/// Its save never returned, so its pin and its metric must not stand in the way of the run that repeats it.
bool ManagedFolder::is_dead_attempt(const std::string& path) const { return dead_attempts_.contains(base_name(path)); }

std::vector<std::string> ManagedFolder::listed() const {
  std::vector<std::string> paths;
  for (const KeptCheckpoint& kept : retention_.kept) {
    if (!damaged_.contains(base_name(kept.path))) {
      paths.push_back(kept.path);
    }
  }
  return paths;
}

KeepNotes ManagedFolder::notes_on(const std::string& path) const {
  const auto found = notes_.find(base_name(path));
  return found == notes_.end() || is_dead_attempt(path) ? KeepNotes() : found->second;
}

std::optional<std::int64_t> ManagedFolder::step_of(const std::string& path) const {
  return step_in_series(path, series_.options().name);
}

std::string ManagedFolder::path_here(const std::string& path) const {
  return join_path(series_.options().folder, base_name(path));
}

std::vector<std::string> ManagedFolder::rank_best(const std::vector<std::string>& paths) {
  std::multimap<double, std::string> ranking;
  for (const std::string& path : paths) {
    if (const std::optional<double> metric = notes_on(path).metric; metric && !std::isnan(*metric)) {
      ranking.emplace(higher_is_better_ ? -*metric : *metric, path);
    }
  }
  std::vector<std::string> best;
  for (auto entry = ranking.begin(); entry != ranking.end() && best.size() < keep_best_; ++entry) {
    if (series_.is_whole(inventory_.value(), entry->second)) {
      best.push_back(entry->second);
    }
  }
  return best;
}

FolderView ManagedFolder::view() const {
  FolderView view{latest_, listed(), best_};
  for (const std::vector<std::string>* paths : {&on_disk_, &recorded_}) {
    for (const std::string& path : *paths) {
      view.highest_number =
          std::max(view.highest_number, path == unrecorded_ ? INT64_MIN : step_of(path).value_or(INT64_MIN));
    }
  }
  for (const auto& [name, notes] : notes_) {
    if (notes_on(name).pinned) {
      view.pinned.push_back(path_here(name));
    }
  }
  std::ranges::sort(view.pinned, {}, [&](const std::string& path) { return step_of(path); });
  return view;
}

std::vector<std::string> ManagedFolder::candidates() const {
  std::vector<std::string> paths = recorded_;
  paths.insert(paths.end(), on_disk_.rbegin(), on_disk_.rend());
  std::set<std::string> names;
  std::erase_if(paths, [&](const std::string& path) { return !names.insert(base_name(path)).second; });
  if (!paths.empty()) {
    return paths;
  }
  // A save that died leaves its marker or its lock. Other data has lost its index, and is no reason to start afresh.
  for (const auto& [path, at] : inventory_.value().paths()) {
    if (step_of(path) && at.has(FileRole::kShard) && !at.has(FileRole::kMarker) && !at.has(FileRole::kLock)) {
      paths.push_back(path);
    }
  }
  if (paths.empty() && !state_damage_.empty()) {
    throw CorruptError(
        fmt::format("{}, and the folder has no checkpoint called {}; to start afresh, move that file away",
                    state_damage_, quote(series_.options().name + "-N")));
  }
  return paths;
}

void ManagedFolder::resumed(const std::string& path, const std::vector<std::string>& unreadable,
                            const DamageTest& damage_of) {
  for (const std::string& damaged : unreadable) {
    damaged_.insert(base_name(damaged));
    suspect_sharers_of(damaged);
  }
  if (!is_of_series(path, series_.options().name)) {
    warn(io(), fmt::format("resuming from {}, as the folder has no checkpoint called {}", path,
                           quote(series_.options().name + "-N")));
  } else if (inventory_.value().has(marker_path(save_path_of(path))) && std::ranges::count(listed(), path) == 0) {
    // The run now rests on it, so it is no leftover.
    dead_attempts_.erase(base_name(path));
    retention_.kept.push_back({path, retention_.rules.clock()});
  }
  latest_ = path;
  best_ = rank_best(listed());
  for (std::size_t rank = 0; rank < best_.size();) {
    const std::string best = best_[rank];
    const std::string damage = best != path && suspect_.contains(base_name(best)) ? damage_of(best) : "";
    if (damage.empty()) {
      ++rank;
      continue;
    }
    warn(io(), fmt::format("{} no longer counts among the best, because it cannot be read: {}", best, damage));
    damaged_.insert(base_name(best));
    best_ = rank_best(listed());
  }
}

void ManagedFolder::refuse_to_lose(const std::string& path, const KeepNotes& notes) const {
  if (damaged_.contains(base_name(path))) {
    return;
  }
  if (!is_dead_attempt(path) && std::ranges::count(on_disk_, path) != 0) {
    refuse_to_overwrite_pin(series_.storage(), path, io());
  }
  const double before = notes_on(path).metric.value_or(NAN);
  const double now = notes.metric.value_or(NAN);
  if (std::ranges::count(best_, path) != 0 && !(higher_is_better_ ? now >= before : now <= before)) {
    throw InvalidArgumentError(
        fmt::format("{} is one of the best, with the metric {}, so only a save with as good a metric can overwrite it",
                    path, before));
  }
}

void ManagedFolder::save(const std::string& path, const KeepNotes& notes, const std::function<void()>& write) {
  const ListedStorage::Visit visiting = series_.visit();
  if (std::ranges::count(on_disk_, path) == 0) {
    unrecorded_ = path;
  }
  std::vector<std::string> ranked;
  std::set<std::string> best;
  const auto write_and_rank = [&] {
    // Only now that the save shows in the folder, so that a pin is either seen here or sees the save.
    refuse_to_lose(path, notes);
    write();
    damaged_.erase(base_name(path));
    suspect_.erase(base_name(path));
    dead_attempts_.erase(base_name(path));
    notes_.erase(base_name(path));
    if (!notes.empty()) {
      notes_[base_name(path)] = notes;
    }
    ranked = listed();
    std::erase(ranked, path);
    ranked.push_back(path);
    std::ranges::move(rank_best(ranked), std::inserter(best, best.end()));
    return path;
  };
  const auto class_of = [&](const std::string& other) {
    // A manager that was restarted without keep_best cannot tell which are the best, so it keeps all that may be.
    const bool is_best = keep_best_ == 0 ? notes_on(other).metric.has_value() : best.contains(other);
    return damaged_.contains(base_name(other)) ? RetentionClass::kDamaged
           : is_best || notes_on(other).pinned ? RetentionClass::kProtected
                                               : RetentionClass::kOrdinary;
  };
  series_.save({.prefix = path, .notes = notes, .class_of = class_of, .listed = &inventory_.value()}, retention_,
               write_and_rank);

  recorded_ = listed();
  const std::set<std::string> still_listed(recorded_.begin(), recorded_.end());
  std::ranges::transform(damaged_, std::back_inserter(ranked),
                         [&](const std::string& name) { return path_here(name); });
  for (const std::string& other : ranked) {
    if (!still_listed.contains(other) && notes_.erase(base_name(other)) != 0) {
      forget_metric_quietly(other);
    }
  }
  best_ = rank_best(recorded_);
  std::ranges::reverse(recorded_);
  state_damage_.clear();
  unrecorded_.clear();
  latest_ = path;
  state_ = series_.state();
}

/// One that is preserved or damaged stays on disk, and must not be taken for one of the best again.
void ManagedFolder::forget_metric_quietly(const std::string& path) {
  try {
    if (is_file(series_.storage(), notes_path(save_path_of(path))) &&
        !is_file(series_.storage(), marker_path(save_path_of(path)))) {
      forget_metric(series_.storage(), path, series_.options().state_file);
    }
  } catch (const Error& error) {
    warn(io(), fmt::format("{} keeps its metric: {}", path, error.what()));
  }
}

void ManagedFolder::set_pinned(const std::string& prefix, bool pinned) {
  Storage& storage = series_.storage();
  const std::string path = path_here(prefix);
  const bool is_here =
      folder_of(prefix).empty() || resolved_checkpoint_path(storage, prefix) == resolved_checkpoint_path(storage, path);
  if (!is_here || !step_of(path)) {
    throw NotFoundError(
        fmt::format("{} is not one of the checkpoints {}-N", prefix, path_here(series_.options().name)));
  }
  train::set_pinned(storage, path, pinned, series_.options().state_file);
  refresh();
}

}  // namespace tensorkeep::train
