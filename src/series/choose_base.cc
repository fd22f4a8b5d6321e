#include <algorithm>
#include <cmath>

#include "folder/shared_files.h"
#include "formats/table.h"
#include "series/managed_folder.h"
#include "storage/paths.h"

namespace tensorkeep::train {

/// The newest checkpoint that will still be there beside the one at `path`, or "" if none will.
std::string ManagedFolder::runner_up(const std::string& path, const KeepNotes& notes) const {
  std::vector<std::string> best = best_;
  if (!best.empty() && best.size() == keep_best_ && notes.metric) {
    const double worst = notes_on(best.back()).metric.value_or(NAN);
    best.resize(best.size() - ((higher_is_better_ ? *notes.metric > worst : *notes.metric < worst) ? 1 : 0));
  }
  std::vector<KeptCheckpoint> entries;
  for (const KeptCheckpoint& kept : retention_.kept) {
    if (kept.path != path && !damaged_.contains(base_name(kept.path))) {
      const KeepNotes own = notes_on(kept.path);
      const bool is_best = keep_best_ == 0 ? own.metric.has_value() : std::ranges::count(best, kept.path) != 0;
      entries.push_back(
          {kept.path, kept.time, is_best || own.pinned ? RetentionClass::kProtected : RetentionClass::kOrdinary});
    }
  }
  entries.push_back({path, retention_.rules.clock()});
  const std::vector<std::string> surplus = plan_retention(retention_.rules, entries, retention_.last_preserved).surplus;
  const auto survivor = std::find_if(entries.rbegin() + 1, entries.rend(), [&](const KeptCheckpoint& entry) {
    return std::ranges::count(surplus, entry.path) == 0;
  });
  return survivor == entries.rend() ? "" : survivor->path;
}

void ManagedFolder::suspect_sharers_of(const std::string& damaged) {
  const std::set<std::string> places = places_of(inventory_.value(), path_here(damaged));
  for (const std::string& path : on_disk_) {
    if (shares_a_file(inventory_.value(), path, places)) {
      suspect_.insert(base_name(path));
    }
  }
}

std::string ManagedFolder::choose_base(const std::string& path, const KeepNotes& notes) const {
  const Inventory& inventory = inventory_.value();
  // By base name. The latest is the runner-up too, unless a newer one has lost a file.
  std::set<std::string> untouchable = damaged_;
  untouchable.insert(suspect_.begin(), suspect_.end());
  if (const std::string other = runner_up(path, notes); !other.empty()) {
    untouchable.insert(base_name(other));
    if (retention_.rules.max_to_keep != 1U && latest_ != path) {
      untouchable.insert(base_name(latest_));
    }
  }
  for (const auto& [name, unused] : notes_) {
    if (notes_on(name).pinned) {
      untouchable.insert(name);
    }
  }
  std::set<std::string> taken;
  for (const std::string& name : untouchable) {
    taken.merge(places_of(inventory, path_here(name)));
  }
  const auto has_reusable_files = [](const FolderFile& file) {
    return file.role == FileRole::kIndex && file.driver->writer != nullptr && file.driver->writer->reuses_files;
  };
  // Any older ones are of little use, and each costs a look at its files.
  constexpr std::size_t kMostCandidates = 8;
  std::size_t tried = 0;
  for (auto kept = retention_.kept.rbegin(); kept != retention_.kept.rend() && tried < kMostCandidates;
       ++kept, ++tried) {
    if (!untouchable.contains(base_name(kept->path)) &&
        std::ranges::any_of(inventory.at(kept->path).files, has_reusable_files) &&
        !shares_a_file(inventory, kept->path, taken)) {
      return base_name(kept->path);
    }
  }
  return "";
}

}  // namespace tensorkeep::train
