#include "series/series.h"

#include <algorithm>
#include <set>

#include "core/integers.h"
#include "series/series_save.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep::train {
namespace {

bool shows_index_and_all_shards(const PathFiles& at) {
  const auto index = std::ranges::find(at.files, FileRole::kIndex, &FolderFile::role);
  if (index == at.files.end() || !index->driver->has_bare_data()) {
    return false;
  }
  std::vector<int> counts;
  for (const FolderFile& file : at.files) {
    if (file.role == FileRole::kShard && file.driver == index->driver) {
      counts.push_back(file.count);
    }
  }
  return !counts.empty() && std::ssize(counts) == counts[0] && std::ranges::count(counts, counts[0]) == counts[0];
}

}  // namespace

std::string Series::save(const SeriesRequest& request, Retention& retention,
                         const std::function<std::string()>& write) {
  const ListedStorage::Visit visiting = visit();
  if (request.listed == nullptr) {
    look_again();
  }
  state().require_replaceable();
  SeriesSave save(*this, request);  // Sweeps what dead saves left, and marks the new name.
  look_again();
  std::string path = write();
  add_keep_notes(*storage_, path, request.notes, options_.state_file);

  std::vector<KeptCheckpoint> entries = classify(request, retention, save.inventory(), path);
  RetentionPlan plan;
  do {
    plan = plan_retention(retention.rules, entries, retention.last_preserved);
    std::erase_if(plan.surplus, [&](const std::string& old) { return !is_at_home(old); });
  } while (!save.mark_surplus(plan.surplus, entries));  // Plan again if one has just been pinned.

  save.publish([&] { return next_state(retention.rules, entries, plan); });
  retention.kept = plan.kept;
  retention.last_preserved = plan.last_preserved;
  save.remove(plan.surplus, entries);
  return path;
}

std::optional<std::int64_t> step_in_series(const std::string& path, std::string_view series) {
  const std::string name = base_name(save_path_of(path));
  if (name.size() <= series.size() + 1 || !name.starts_with(series) || name[series.size()] != '-') {
    return std::nullopt;
  }
  return parse_integer<std::int64_t>(std::string_view(name).substr(series.size() + 1));
}

bool is_of_series(const std::string& path, std::string_view series) {
  return base_name(save_path_of(path)) == series || step_in_series(path, series);
}

Series::Series(SeriesOptions options)
    : options_(std::move(options)), storage_(storage_for(options_.folder, options_.state_file.io)) {
  if (!storage_->traits().is_file_system) {
    storage_ = listed_ = std::make_shared<ListedStorage>(storage_, options_.folder);
  }
}

void Series::look_again() const {
  if (listed_) {
    listed_->look_again();
  }
}

void Series::fetch_together(std::span<const std::string> paths) const {
  if (listed_) {
    listed_->fetch_together(paths, options_.state_file.io.threads);
  }
}

bool Series::is_whole(const Inventory& inventory, const std::string& path) {
  IoOptions io = options_.state_file.io;
  if (listed_ && is_at_home(path)) {
    if (shows_index_and_all_shards(inventory.at(path))) {
      return true;
    }
    io.storage = storage_;
  }
  return checkpoint_exists(path, io);
}

const FolderState& Series::state() {
  if (!state_ || state_->is_outdated(*storage_)) {
    state_ = read_folder_state(*storage_, options_.folder, options_.state_file.latest_filename);
  }
  return *state_;
}

Inventory Series::list() const { return {*storage_, options_.folder, options_.name}; }

std::vector<KeptCheckpoint> Series::own_entries(const FolderState& state) {
  std::vector<KeptCheckpoint> own;
  for (const StateEntry& entry : state.entries()) {
    if (entry.named == entry.path && is_of_series(entry.path, options_.name) && is_at_home(entry.path) &&
        has_checkpoint(*storage_, entry.path)) {
      own.push_back({entry.path, entry.time.value_or(0)});
    }
  }
  return own;
}

/// The list with `newest` last and each checkpoint once, and what is known about each.
std::vector<KeptCheckpoint> Series::classify(const SeriesRequest& request, const Retention& retention,
                                             const Inventory& inventory, const std::string& newest) {
  std::vector<KeptCheckpoint> entries = {{newest, retention.rules.clock()}};
  std::set<std::string> seen = {identity_of(newest)};
  std::copy_if(retention.kept.rbegin(), retention.kept.rend(), std::back_inserter(entries),
               [&](const KeptCheckpoint& entry) { return seen.insert(identity_of(entry.path)).second; });
  const std::size_t limit = retention.rules.max_to_keep.value_or(entries.size());
  for (std::size_t newer = 1, index = 1; index < entries.size(); ++index) {
    auto& [path, time, kind] = entries[index];
    kind = request.class_of ? request.class_of(path) : RetentionClass::kOrdinary;
    if (kind == RetentionClass::kOrdinary && entries.size() > limit) {
      if (inventory.at(save_path_of(path)).has(FileRole::kNotes) &&
          read_keep_notes(*storage_, path, options_.state_file.io).pinned) {
        kind = RetentionClass::kProtected;
      } else if (newer < limit && !is_whole(inventory, path)) {
        kind = RetentionClass::kIncomplete;
      }
    }
    newer += kind == RetentionClass::kOrdinary || kind == RetentionClass::kProtected ? 1 : 0;
  }
  std::ranges::reverse(entries);
  return entries;
}

/// It keeps what the state file lists for others in the folder, so that they still find it after a restart.
CheckpointState Series::next_state(const RetentionRules& rules, const std::vector<KeptCheckpoint>& entries,
                                   const RetentionPlan& plan) {
  const FolderState& old = state();
  old.require_replaceable();
  std::set<std::string> seen;
  for (const KeptCheckpoint& entry : entries) {
    seen.insert(identity_of(entry.path));
  }
  CheckpointState next{plan.kept.back().path};
  bool has_times = rules.records_times;
  for (const StateEntry& entry : old.entries()) {
    if ((!is_of_series(entry.path, options_.name) || entry.named != entry.path) && is_at_home(entry.path) &&
        seen.insert(identity_of(entry.path)).second && has_checkpoint(*storage_, entry.path)) {
      next.all_model_checkpoint_paths.push_back(entry.named);
      // No manager deletes a checkpoint of the time 0.
      next.all_model_checkpoint_timestamps.push_back(entry.time.value_or(0));
      has_times = has_times || entry.time.value_or(0) != 0;
    }
  }
  for (const KeptCheckpoint& entry : plan.kept) {
    next.all_model_checkpoint_paths.push_back(entry.path);
    next.all_model_checkpoint_timestamps.push_back(rules.records_times ? entry.time : 0);
  }
  next.all_model_checkpoint_timestamps.resize(has_times ? next.all_model_checkpoint_paths.size() : 0);
  next.last_preserved_timestamp = rules.records_times ? plan.last_preserved : has_times ? old.last_preserved : 0;
  return next;
}

std::string Series::identity_of(const std::string& path) {
  const auto [known, is_new] = resolved_folders_.try_emplace(folder_of(path));
  if (is_new || known->second.empty()) {
    known->second = storage_->canonical(known->first);
  }
  return join_path(known->second, base_name(save_path_of(path)));
}

bool Series::is_at_home(const std::string& path) {
  return identity_of(path) == identity_of(join_path(options_.folder, base_name(path)));
}

}  // namespace tensorkeep::train
