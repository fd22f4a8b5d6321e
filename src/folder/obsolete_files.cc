#include "folder/obsolete_files.h"

#include <algorithm>

#include "formats/table.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

/// The judgement of one save path.
class Judge {
 public:
  Judge(const PathSurvey& survey, const Evidence& evidence) : survey_(survey), evidence_(evidence) {
    for (const StoredCheckpoint& checkpoint : survey.checkpoints) {
      if (!checkpoint.is_foreign && !is_unwanted(checkpoint) && !checkpoint.is_partial_set()) {
        has_survivor_ = true;
        has_broken_survivor_ = has_broken_survivor_ || !checkpoint.complete();
      }
    }
  }

  std::vector<Verdict> judge() {
    // The hidden ones go first, or they would answer to the path for a moment.
    for (auto checkpoint = survey_.checkpoints.rbegin(); checkpoint != survey_.checkpoints.rend(); ++checkpoint) {
      if (is_unwanted(*checkpoint)) {
        remove(checkpoint->commit_point, "its checkpoint is replaced or removed", 0, true);
        removes_tensorflows_ = removes_tensorflows_ || driver_of(checkpoint->location.format).is_tensorflows;
      }
    }
    for (const StoredCheckpoint& checkpoint : survey_.checkpoints) {
      for (const std::string& shard : is_unwanted(checkpoint) ? checkpoint.shards : std::vector<std::string>()) {
        remove(shard, "its checkpoint is replaced or removed");
      }
    }
    for (const LooseFile& file : survey_.loose) {
      judge_data(file);
    }
    const bool is_empty = !has_survivor_ && !has_kept_shard_;
    for (const LooseFile& file : survey_.loose) {
      // Other programs have files of that ending too.
      const bool is_ours = removes_tensorflows_ || (evidence_.is_marked && file.origin == ShardOrigin::kThisPath);
      if (file.name.role == FileRole::kGraph && is_empty && is_ours) {
        remove(file, "the graph of a checkpoint that is gone");
      }
    }
    for (const LooseFile& file : survey_.loose) {
      if (file.name.role == FileRole::kNotes && (is_empty || (evidence_.is_superseded && !has_survivor_))) {
        remove(file, "the pin or metric of a checkpoint that is gone", !evidence_.needed.empty());
      }
    }
    for (const LooseFile& file : survey_.loose) {
      if (file.name.role == FileRole::kMarker && evidence_.voids_markers) {
        remove(file, "the marker of a save that died");
      }
    }
    return std::move(verdicts_);
  }

 private:
  bool is_unwanted(const StoredCheckpoint& checkpoint) const {
    return !checkpoint.is_foreign && evidence_.unwanted.contains(checkpoint.commit_point);
  }

  void judge_data(const LooseFile& file) {
    if (file.origin == ShardOrigin::kForeign) {
      return;
    }
    const bool died = evidence_.dead_holder.has_value();
    const FileRole role = file.name.role;
    if (role == FileRole::kPending) {
      judge_unpublished(file, evidence_.holds_lock || died, "a file that its save never published");
    } else if (role == FileRole::kTemporary) {
      judge_unpublished(file, false, "a file that its save never published");
    } else if (role == FileRole::kPart) {
      judge_unpublished(file, died, "a part of a sharded save that was never merged");
    } else if (role == FileRole::kPartsFolder && !has_kept_part_ && (died || !removed_.empty())) {
      remove(file.name.path, "the folder of a sharded save's parts");
    } else if (role == FileRole::kShard) {
      judge_shard(file);
    }
  }

  void judge_unpublished(const LooseFile& file, bool is_dead, const std::string& reason) {
    if ((is_dead || evidence_.has_rested) && !evidence_.needed.contains(file.name.path)) {
      remove(file, reason);
    } else {
      has_kept_part_ = true;
    }
  }

  void judge_shard(const LooseFile& shard) {
    if (evidence_.needed.contains(shard.name.path)) {
      has_kept_shard_ = true;
      return;
    }
    const bool has_index = !shard.name.driver->shards->index_suffix.empty();
    const bool is_replaced = shard.origin == ShardOrigin::kThisPath;
    const Format format = shard.name.driver->format;
    const bool is_superseded = evidence_.is_superseded && evidence_.new_format.value_or(format) == format;
    const bool is_unused = has_survivor_ && survey_.checkpoints[0].location.format == format;
    const std::string what = !has_index  ? "a shard of a checkpoint that lacks others"
                             : is_unused ? "data that the index does not use"
                                         : "data with no index";
    if (has_broken_survivor_) {
      // It may be what somebody still hopes to rescue.
      keep(shard, "the checkpoint does not use it, but lacks its own data or cannot be read");
    } else if (is_of_dead_save(shard) || (is_replaced && has_survivor_ && evidence_.dead_holder)) {
      remove(shard, what + ", from a save that died");
    } else if (is_replaced && (is_superseded || (is_unused && evidence_.has_rested))) {
      remove(shard, what);
      removes_tensorflows_ = removes_tensorflows_ || (is_superseded && shard.name.driver->is_tensorflows);
    } else if (is_replaced && is_unused) {
      has_kept_shard_ = true;
    } else {
      keep(shard, what + "; it may be an unfinished download");
    }
  }

  /// What was there long before the dead save began is not its work. A link that it made has the old time of its file.
  bool is_of_dead_save(const LooseFile& file) const {
    constexpr double kClockSlackSeconds = 900;
    return evidence_.is_marked ||
           (evidence_.dead_holder &&
            (file.status.is_linked || file.status.modified + kClockSlackSeconds >= *evidence_.dead_holder));
  }

  void keep(const LooseFile& shard, std::string reason) {
    has_kept_shard_ = true;
    verdicts_.push_back({shard.name.path, false, std::move(reason)});
  }

  void remove(const LooseFile& file, std::string reason, bool needs_sync = false) {
    remove(file.name.path, std::move(reason), file.status.size, needs_sync);
  }

  void remove(const std::string& path, std::string reason, std::uint64_t bytes = 0, bool needs_sync = false) {
    if (!evidence_.needed.contains(path) && removed_.insert(path).second) {
      verdicts_.push_back({path, true, std::move(reason), bytes, needs_sync});
    }
  }

  const PathSurvey& survey_;
  const Evidence& evidence_;
  bool has_survivor_ = false;
  bool has_broken_survivor_ = false;
  bool removes_tensorflows_ = false;
  bool has_kept_shard_ = false;
  bool has_kept_part_ = false;
  std::set<std::string> removed_;
  std::vector<Verdict> verdicts_;
};

}  // namespace

std::vector<Verdict> judge_files(const PathSurvey& survey, const Evidence& evidence) {
  return Judge(survey, evidence).judge();
}

std::set<std::string> obsolete_paths(std::span<const Verdict> verdicts) {
  std::set<std::string> paths;
  for (const Verdict& verdict : verdicts) {
    if (verdict.is_obsolete) {
      paths.insert(verdict.path);
    }
  }
  return paths;
}

void remove_obsolete(Storage& storage, std::span<const Verdict> verdicts, bool durable) {
  for (const Verdict& verdict : verdicts) {
    if (verdict.is_obsolete) {
      storage.remove(verdict.path);
      if (durable && verdict.needs_sync) {
        storage.sync_folder(folder_of(verdict.path));
      }
    }
  }
}

void sweep(Storage& storage, PathSurvey& survey, const Evidence& evidence, bool durable) {
  const std::vector<Verdict> verdicts = judge_files(survey, evidence);
  const std::set<std::string> removed = obsolete_paths(verdicts);
  const auto is_removed = [&](const LooseFile& file) { return removed.contains(file.name.path); };
  const auto is_removed_shard = [&](const LooseFile& file) {
    return file.name.role == FileRole::kShard && is_removed(file);
  };
  // Whoever died may not have synced a new index or the removal of one. Until then a power loss brings the old one
  // back.
  const bool takes_shards = durable && std::ranges::any_of(survey.loose, is_removed_shard);
  if (takes_shards) {
    storage.sync_folder(folder_of(survey.path));
  }
  remove_obsolete(storage, verdicts, durable);
  // The evidence goes with the lock, and must outlast what it was about.
  if (takes_shards) {
    storage.sync_folder(folder_of(survey.path));
  }
  std::erase_if(survey.loose, is_removed);
  std::erase_if(survey.checkpoints, [&](const StoredCheckpoint& one) { return removed.contains(one.commit_point); });
}

}  // namespace tensorkeep
