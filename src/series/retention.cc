#include "series/retention.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <set>

#include "folder/checkpoint_files.h"
#include "folder/folder_state.h"
#include "series/keep_notes.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep::train {
namespace {

constexpr double kSecondsPerHour = 3600;

double system_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// Tells checkpoints apart however their paths are spelled, resolving each folder once.
class CheckpointIdentities {
 public:
  CheckpointIdentities(Storage& storage, const std::string& home) : storage_(storage), home_(resolved(home)) {}

  std::string of(const std::string& path) { return join_path(resolved(folder_of(path)), base_name(path)); }
  bool is_at_home(const std::string& path) { return resolved(folder_of(path)) == home_; }

 private:
  const std::string& resolved(const std::string& folder) {
    const auto known = folders_.find(folder);
    return known != folders_.end() ? known->second : folders_[folder] = storage_.canonical(folder);
  }

  Storage& storage_;
  std::map<std::string, std::string> folders_;
  std::string home_;
};

/// `entries` with only the last mention of each checkpoint.
std::vector<KeptCheckpoint> without_repeats(const std::vector<KeptCheckpoint>& entries,
                                            CheckpointIdentities& identities) {
  std::set<std::string> seen;
  std::vector<KeptCheckpoint> unique;
  std::copy_if(entries.rbegin(), entries.rend(), std::back_inserter(unique),
               [&](const KeptCheckpoint& entry) { return seen.insert(identities.of(entry.path)).second; });
  std::ranges::reverse(unique);
  return unique;
}

/// The checkpoints of `state` that pass `wanted` and exist, in listed order and with the newest last.
std::vector<KeptCheckpoint> existing_entries(Storage& storage, const CheckpointState& state, double now,
                                             const std::function<bool(const std::string&)>& wanted) {
  const std::vector<std::string>& paths = state.all_model_checkpoint_paths;
  const std::vector<double>& times = state.all_model_checkpoint_timestamps;
  std::vector<KeptCheckpoint> entries;
  const auto add = [&](const std::string& path, std::size_t position) {
    if (const std::optional<Presence> found = wanted(path) ? examine_checkpoint(storage, path) : std::nullopt) {
      entries.push_back({path, std::min(now, position < times.size() ? times[position] : found->modified)});
    }
  };
  for (std::size_t position = 0; position < paths.size(); ++position) {
    if (paths[position] != state.model_checkpoint_path) {
      add(paths[position], position);
    }
  }
  add(state.model_checkpoint_path, std::ranges::find(paths, state.model_checkpoint_path) - paths.begin());
  return entries;
}

/// What the state file lists for other savers of the same folder, so that they still find it after a restart.
std::vector<KeptCheckpoint> entries_of_other_series(Storage& storage, const SaveTarget& save,
                                                    const std::vector<KeptCheckpoint>& own, double now,
                                                    CheckpointIdentities& identities) {
  std::optional<format::StateFile> file;
  try {
    file = read_folder_state(storage, folder_of(save.prefix), save.state_file.latest_filename);
  } catch (const CorruptError&) {
    // Replacing it is the repair.
  }
  if (!file) {
    return {};
  }
  std::set<std::string> owned;
  for (const KeptCheckpoint& entry : own) {
    owned.insert(identities.of(entry.path));
  }
  const auto is_foreign = [&](const std::string& path) {
    return !is_of_series(path, save.series) && identities.is_at_home(path) && !owned.contains(identities.of(path));
  };
  return without_repeats(existing_entries(storage, file->state, now, is_foreign), identities);
}

/// Those of `entries` that stay and those that leave, both oldest first. Damaged ones are in neither.
std::pair<std::vector<KeptCheckpoint>, std::vector<KeptCheckpoint>> split_by_count(
    Storage& storage, const SaveTarget& save, const std::vector<KeptCheckpoint>& entries, std::size_t limit,
    const StandingOf& standing_of) {
  std::vector<KeptCheckpoint> kept = {entries.back()};
  std::vector<KeptCheckpoint> leaving;
  for (auto entry = entries.rbegin() + 1; entry != entries.rend(); ++entry) {
    const Standing standing = standing_of ? standing_of(entry->path) : Standing::kOrdinary;
    const bool has_room = kept.size() < limit;
    // One that has lost a file must not push a whole one out.
    const auto lost_a_file = [&] {
      const std::optional<Presence> found = examine_checkpoint(storage, entry->path);
      return !found || !found->complete();
    };
    if (standing != Standing::kDamaged && !(has_room && entries.size() > limit && lost_a_file())) {
      const bool stays = has_room || standing == Standing::kProtected ||
                         read_keep_notes(storage, entry->path, save.state_file.io).pinned;
      (stays ? kept : leaving).push_back(*entry);
    }
  }
  std::ranges::reverse(kept);
  std::ranges::reverse(leaving);
  return {std::move(kept), std::move(leaving)};
}

}  // namespace

Retention::Retention(RetentionRules rules) : rules_(std::move(rules)) {
  if (rules_.max_to_keep == 0U) {
    throw InvalidArgumentError("max_to_keep must be at least 1");
  }
  const double hours = rules_.spare_every_hours.value_or(0);
  if (std::isnan(hours) || hours < 0) {
    throw InvalidArgumentError(fmt::format("keep_checkpoint_every_n_hours cannot be {}", hours));
  }
  if (!rules_.clock) {
    rules_.clock = system_seconds;
  }
  // TensorFlow's manager adopts only what was saved after the mark, so it starts a little in the past.
  mark_ = rules_.clock() + (rules_.sparing == SparingRule::kPastDeadline ? hours * kSecondsPerHour : -1);
}

void Retention::adopt(const CheckpointState& state, const std::string& folder, std::string_view series,
                      const IoOptions& io) {
  const std::shared_ptr<Storage> storage = storage_for(folder, io);
  CheckpointIdentities identities(*storage, folder);
  const double now = rules_.clock();
  std::vector<KeptCheckpoint> entries = existing_entries(*storage, state, now, [&](const std::string& path) {
    return is_of_series(path, series) && identities.is_at_home(path);
  });
  entries.insert(entries.end(), kept_.begin(), kept_.end());
  kept_ = without_repeats(entries, identities);
  if (rules_.sparing != SparingRule::kSinceLastSpared) {
    return;
  }
  if (state.last_preserved_timestamp != 0) {
    mark_ = std::min(now, state.last_preserved_timestamp);
    return;
  }
  for (const KeptCheckpoint& entry : kept_) {
    mark_ = std::min(mark_, entry.time - 1);
  }
}

void Retention::record(SeriesSave& save, const std::string& path, const StandingOf& standing) {
  const std::shared_ptr<Storage> storage = storage_for(path, save.target().state_file.io);
  CheckpointIdentities identities(*storage, folder_of(path));
  const double now = rules_.clock();
  std::vector<KeptCheckpoint> entries = kept_;
  entries.push_back({path, now});
  entries = without_repeats(entries, identities);

  auto [kept, leaving] =
      split_by_count(*storage, save.target(), entries, rules_.max_to_keep.value_or(entries.size()), standing);
  double mark = mark_;
  std::vector<std::string> surplus;
  for (const KeptCheckpoint& entry : leaving) {
    if (!spare(entry.time, mark) && identities.is_at_home(entry.path)) {
      surplus.push_back(entry.path);
    }
  }

  const auto next_state = [&, &kept = kept] {
    std::vector<KeptCheckpoint> listed = entries_of_other_series(*storage, save.target(), entries, now, identities);
    listed.insert(listed.end(), kept.begin(), kept.end());
    CheckpointState state{path};
    for (const KeptCheckpoint& entry : listed) {
      state.all_model_checkpoint_paths.push_back(entry.path);
      if (rules_.sparing == SparingRule::kSinceLastSpared) {
        state.all_model_checkpoint_timestamps.push_back(entry.time);
        state.last_preserved_timestamp = mark;
      }
    }
    return state;
  };
  save.publish(next_state, std::move(surplus));
  kept_ = std::move(kept);
  mark_ = mark;
  // One that is on the list has just been judged.
  save.finish([&](const std::string& stray) {
    const auto is_it = [&](const KeptCheckpoint& entry) { return identities.of(entry.path) == identities.of(stray); };
    return std::ranges::any_of(entries, is_it) || (standing && standing(stray) != Standing::kOrdinary);
  });
}

bool Retention::spare(double time, double& mark) const {
  if (!rules_.spare_every_hours) {
    return false;
  }
  const double period = *rules_.spare_every_hours * kSecondsPerHour;
  if (period == 0) {
    return true;
  }
  if (rules_.sparing == SparingRule::kPastDeadline ? time <= mark : time - period < mark) {
    return false;
  }
  mark = rules_.sparing == SparingRule::kPastDeadline ? mark + (std::floor((time - mark) / period) + 1) * period : time;
  return true;
}

}  // namespace tensorkeep::train
