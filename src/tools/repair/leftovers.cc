#include "tools/repair/leftovers.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <set>

#include "engine/read/source.h"
#include "folder/checkpoint_files.h"
#include "folder/inventory.h"
#include "formats/file_names.h"
#include "formats/safetensors/safetensors_names.h"
#include "formats/v2/bundle.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"

namespace tensorkeep {
namespace {

/// The final name of a file that tensorkeep or TensorFlow had yet to publish; "" for any other file.
std::string unpublished_target(const std::string& path) {
  static const RE2 tensorflow_temporary(R"((?s)(.+)\.(?:tempstate\d+|tmp[0-9a-f]{32}))", RE2::Latin1);
  std::string target(pending_target(path));
  RE2::FullMatch(path, tensorflow_temporary, &target);
  return target;
}

/// If `path` is named like the folder in which a sharded save gathers its parts, that save's prefix.
std::string prefix_of_parts_folder(const std::string& path) {
  static const RE2 parts_folder(R"((?s)(.+)_temp(?:_[0-9a-f]{32})?)", RE2::Latin1);
  std::string prefix;
  RE2::FullMatch(path, parts_folder, &prefix);
  return prefix;
}

bool is_part_file(const std::string& path) {
  static const RE2 part(R"(part-\d{5}-of-\d{5}\.(?:index|data-|tk-).*)", RE2::Latin1);
  return RE2::FullMatch(base_name(path), part);
}

/// The path that was given to the save which made the file at `path`.
std::string save_behind(const std::string& path) {
  if (path.ends_with(kLockSuffix)) {
    return save_behind(path.substr(0, path.size() - kLockSuffix.size()));
  }
  for (const std::string& inner : {unpublished_target(path), prefix_of_parts_folder(path)}) {
    if (!inner.empty()) {
      return save_behind(inner);
    }
  }
  if (path.ends_with(kIndexSuffix)) {
    return path.substr(0, path.size() - kIndexSuffix.size());
  }
  const std::optional<ShardName> data = parse_data_path(path);
  if (const std::optional<ShardName> shard = data ? data : parse_v1_shard_path(path)) {
    return shard->prefix;
  }
  return safetensors_single_path(index_of_safetensors_shard(path).value_or(path));
}

/// Judges the files of one save path.
class SaveRemains {
 public:
  SaveRemains(Storage& storage, std::string save, const TidyOptions& options, Leftovers& found)
      : storage_(storage), save_(std::move(save)), options_(options), found_(found) {}

  /// `paths` are all in the folder that save_behind leads from to this save.
  void clear(const std::vector<std::string>& paths) {
    std::vector<std::string> locks;
    std::ranges::copy_if(paths, std::back_inserter(locks),
                         [](const auto& path) { return path.ends_with(kLockSuffix); });
    if (std::ranges::any_of(locks, [&](const std::string& lock) { return storage_.is_locked(lock); })) {
      keep_running();
      return;
    }
    died_ = std::ranges::any_of(locks, [&](const std::string& lock) { return is_file(storage_, lock); });
    std::vector<TidyStep> steps = plan(paths);
    const auto removes = [](const TidyStep& step) { return step.action == TidyStep::Action::kRemove; };
    if (options_.apply && (died_ || std::ranges::any_of(steps, removes)) && !apply(paths, locks, steps)) {
      keep_running();
      return;
    }
    for (const std::string& lock : died_ ? locks : std::vector<std::string>()) {
      steps.push_back({TidyStep::Action::kRemove, lock, "the lock of a save that died"});
    }
    std::ranges::move(steps, std::back_inserter(found_.steps));
  }

 private:
  void keep_running() {
    found_.is_busy = true;
    found_.steps.push_back({TidyStep::Action::kKeep, save_, "a save holds its lock"});
  }

  /// Returns false if a save has begun meanwhile.
  bool apply(const std::vector<std::string>& paths, std::vector<std::string> locks, std::vector<TidyStep>& steps) {
    if (std::ranges::find(locks, lock_path(save_)) == locks.end()) {
      locks.push_back(lock_path(save_));
    }
    std::vector<std::unique_ptr<StorageLock>> held;
    for (const std::string& lock : locks) {
      if (!held.emplace_back(storage_.try_lock(lock))) {
        return false;
      }
    }
    // A whole save may have come and gone since the first look.
    steps = plan(paths);
    // A save that died may not have synced its index. Until that is done, a power loss brings back the index before it.
    storage_.sync_folder(folder_of(save_));
    for (const TidyStep& step : steps) {
      if (step.action == TidyStep::Action::kRemove) {
        storage_.remove(step.path);
      }
    }
    return true;
  }

  std::vector<TidyStep> plan(const std::vector<std::string>& paths) {
    steps_.clear();
    newest_change_ = 0;
    std::vector<std::string> data;
    std::vector<std::string> safetensors;
    for (const std::string& path : paths) {
      if (path.ends_with(kLockSuffix)) {
        continue;
      }
      if (!unpublished_target(path).empty()) {
        add_removal(path, "a file that its save never published");
      } else if (!prefix_of_parts_folder(path).empty()) {
        plan_parts(path);
      } else if (parse_data_path(path)) {
        data.push_back(path);
      } else if (index_of_safetensors_shard(path)) {
        safetensors.push_back(path);
      }
    }
    plan_bundle_data(data);
    plan_v1_shards(paths);
    plan_safetensors_shards(safetensors);
    spare_if_recent();
    return std::move(steps_);
  }

  void plan_parts(const std::string& folder) {
    const std::vector<std::string> inside =
        is_folder(storage_, folder) ? paths_in_folder(storage_, folder) : std::vector<std::string>();
    std::size_t parts = 0;
    for (const std::string& path : inside) {
      parts += is_part_file(path) && add_removal(path, "a part of a sharded save that was never merged") ? 1 : 0;
    }
    if ((parts != 0 || died_) && is_folder(storage_, folder) && parts == storage_.list(folder).size()) {
      steps_.push_back({TidyStep::Action::kRemove, folder, "the folder of those parts"});
    }
  }

  void plan_bundle_data(const std::vector<std::string>& data) {
    if (data.empty()) {
      return;
    }
    if (!is_file(storage_, index_path(save_))) {
      add_if_died(data, "data with no index");
      return;
    }
    int count = 0;
    try {
      const std::unique_ptr<ReadableFile> index = storage_.open(index_path(save_));
      count = format::read_bundle_header(index->status().size, ranges_of(*index)).shards;
    } catch (const Error&) {
      // Behind a damaged index, any data may be what somebody still hopes to rescue.
      return;
    }
    std::optional<bool> is_whole;
    for (const std::string& path : data) {
      if (parse_data_path(path).value_or(ShardName()).count == count) {
        continue;
      }
      if (!is_whole) {
        is_whole = examine_checkpoint(storage_, save_).value_or(Presence{.defect = "gone"}).complete();
      }
      if (*is_whole) {
        add_removal(path, "data that the index does not use");
      } else {
        steps_.push_back({TidyStep::Action::kKeep, path, "the index does not use it, but lacks its own data"});
      }
    }
  }

  void plan_v1_shards(const std::vector<std::string>& paths) {
    for (const CheckpointFiles& set : v1_shard_sets(storage_, save_, paths)) {
      // The names are those of an earlier listing, so storage has the last word.
      const auto is_whole = [&] { return examine_checkpoint(storage_, set.path).value_or(Presence()).complete(); };
      if (!has_every_v1_shard(set) && !is_whole()) {
        add_if_died(set.data, "a shard of a V1 checkpoint that lacks others");
      }
    }
  }

  /// A shard can be read without an index, so it goes only if its save is known to have died.
  void plan_safetensors_shards(const std::vector<std::string>& shards) {
    if (shards.empty() || !died_) {
      return;
    }
    std::set<std::string> used;
    try {
      if (const std::string index = safetensors_index_path(save_); is_file(storage_, index)) {
        const std::unique_ptr<Source> source = open_safetensors({std::shared_ptr<Storage>(), &storage_}, index);
        for (std::size_t tensor = 0; tensor < source->catalogue().tensors().size(); ++tensor) {
          used.insert(base_name(source->files().path(source->catalogue().pieces(tensor)[0].file)));
        }
      }
    } catch (const Error&) {
      return;
    }
    for (const std::string& path : shards) {
      if (!used.contains(base_name(path))) {
        add_removal(path, "a shard that no index uses");
      }
    }
  }

  void add_if_died(const std::vector<std::string>& paths, const std::string& what) {
    for (const std::string& path : paths) {
      if (died_) {
        add_removal(path, what + ", from a save that died");
      } else {
        steps_.push_back({TidyStep::Action::kKeep, path, what + "; it may be an unfinished download"});
      }
    }
  }

  /// Returns false if `path` is no file.
  bool add_removal(const std::string& path, std::string reason) {
    const std::optional<FileStatus> status = storage_.status(path);
    if (!status || status->is_folder) {
      return false;
    }
    // A file of unknown age counts as new.
    newest_change_ = std::max(newest_change_, status->modified == 0 ? unix_now() : status->modified);
    steps_.push_back({TidyStep::Action::kRemove, path, std::move(reason), status->size});
    return true;
  }

  /// With no lock to go by, only time tells a dead save from a running one.
  void spare_if_recent() {
    constexpr double kSecondsPerMinute = 60;
    if (died_ || options_.older_than_minutes == 0 ||
        unix_now() - newest_change_ >= options_.older_than_minutes * kSecondsPerMinute) {
      return;
    }
    for (TidyStep& step : steps_) {
      if (step.action == TidyStep::Action::kRemove) {
        found_.is_busy = true;
        step = {TidyStep::Action::kKeep, step.path,
                fmt::format("its save may be running: it wrote within the last {} minutes (see --older-than)",
                            options_.older_than_minutes)};
      }
    }
  }

  static double unix_now() {
    return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  }

  Storage& storage_;
  std::string save_;
  const TidyOptions& options_;
  Leftovers& found_;
  /// Whether there is a lock file that nobody holds.
  bool died_ = false;
  std::vector<TidyStep> steps_;
  double newest_change_ = 0;
};

}  // namespace

Leftovers clear_leftovers(Storage& storage, const std::string& folder, const TidyOptions& options) {
  std::map<std::string, std::vector<std::string>> saves;
  std::vector<std::string> paths = paths_in_folder(storage, folder);
  // Locks come last: `P_temp.tk-lock` guards the parts of P, unless a checkpoint is itself called P_temp.
  std::stable_partition(paths.begin(), paths.end(),
                        [](const std::string& path) { return !path.ends_with(kLockSuffix); });
  for (std::string& path : paths) {
    const std::string locked = path.ends_with(kLockSuffix) ? path.substr(0, path.size() - kLockSuffix.size()) : "";
    saves[saves.contains(locked) ? locked : save_behind(path)].push_back(std::move(path));
  }
  Leftovers found;
  for (const auto& [save, own] : saves) {
    SaveRemains(storage, save, options, found).clear(own);
  }
  return found;
}

}  // namespace tensorkeep
