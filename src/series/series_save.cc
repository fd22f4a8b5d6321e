#include "series/series_save.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <set>

#include "core/errors.h"
#include "folder/checkpoint_files.h"
#include "folder/commit.h"
#include "folder/folder_state.h"
#include "folder/inventory.h"
#include "folder/removal.h"
#include "formats/file_names.h"
#include "series/keep_notes.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"

namespace tensorkeep::train {
namespace {

constexpr std::string_view kNotCleared = "the files of an interrupted save could not be deleted";

/// If `name` is `P<suffix>`, or its lock or pending file, and P is in the target's series: the path of P.
std::optional<std::string> prefix_behind(std::string_view name, std::string_view suffix, const SaveTarget& target) {
  if (name.ends_with(kLockSuffix)) {
    name.remove_suffix(kLockSuffix.size());
  } else if (const std::string_view published = pending_target(name); !published.empty()) {
    name = published;
  }
  if (!name.ends_with(suffix)) {
    return std::nullopt;
  }
  const std::string prefix = join_path(folder_of(target.prefix), name.substr(0, name.size() - suffix.size()));
  return is_of_series(prefix, target.series) ? std::optional(prefix) : std::nullopt;
}

/// The checkpoints, whole or not, that were saved to `prefix`, among `paths` in its folder.
std::vector<CheckpointFiles> saved_to(Storage& storage, const std::string& prefix, std::vector<std::string> paths) {
  std::erase_if(paths, [&](const std::string& path) {
    const std::optional<ShardName> data = parse_data_path(path);
    const std::optional<ShardName> shard = data ? data : parse_v1_shard_path(path);
    return path != prefix && path != index_path(prefix) && !(shard && shard->prefix == prefix);
  });
  return group_checkpoint_files(storage, paths);
}

/// Whether `files` are what a save or a deletion has in the middle of its work.
bool is_unfinished(const CheckpointFiles& files) {
  return files.format == Format::kV2 ? !files.has_index : parse_v1_pattern(files.path) && !has_every_v1_shard(files);
}

enum class MarkVerdict {
  kUnlisted,
  /// A state file may have listed it once: there is none now, or something that knows no marks has saved to the series
  /// since, and may have written this checkpoint and spared it.
  kInDoubt,
  /// Or the state file is too damaged to tell.
  kListed,
};

MarkVerdict judge_mark(Storage& storage, const std::string& prefix, double marked, const SaveTarget& target) {
  const std::string folder = folder_of(prefix);
  std::optional<format::StateFile> file;
  try {
    file = read_folder_state(storage, folder, target.state_file.latest_filename);
  } catch (const CorruptError&) {
    return MarkVerdict::kListed;
  }
  if (!file) {
    return prefix == target.prefix ? MarkVerdict::kUnlisted : MarkVerdict::kInDoubt;
  }
  std::vector<std::string>& paths = file->state.all_model_checkpoint_paths;
  paths.push_back(file->state.model_checkpoint_path);
  const auto is_it = [&](const std::string& path) { return base_name(prefix_of(path)) == base_name(prefix); };
  if (file->checksum == format::ChecksumLine::kBroken || std::ranges::any_of(paths, is_it)) {
    return MarkVerdict::kListed;
  }
  const auto is_later = [&](const std::string& path) {
    return is_of_series(path, target.series) &&
           examine_checkpoint(storage, join_path(folder, base_name(path))).value_or(Presence()).modified > marked;
  };
  // A copy of a folder has new times, and doubt about its own step would block such a save for good.
  const bool must_give_way = target.is_sharded_v1 && prefix == target.prefix;
  return !must_give_way && std::ranges::any_of(paths, is_later) ? MarkVerdict::kInDoubt : MarkVerdict::kUnlisted;
}

}  // namespace

std::optional<std::int64_t> step_in_series(const std::string& path, std::string_view series) {
  const std::string name = base_name(prefix_of(path));
  if (name.size() <= series.size() + 1 || !name.starts_with(series) || name[series.size()] != '-') {
    return std::nullopt;
  }
  std::int64_t step = 0;
  const char* end = name.data() + name.size();
  const std::from_chars_result parsed = std::from_chars(name.data() + series.size() + 1, end, step);
  return parsed.ptr == end && parsed.ec == std::errc() ? std::optional(step) : std::nullopt;
}

bool is_of_series(const std::string& path, std::string_view series) {
  return base_name(prefix_of(path)) == series || step_in_series(path, series);
}

std::string mark_path(const std::string& checkpoint, const StateFileOptions& state_file) {
  const bool is_usual = state_file.latest_filename == StateFileOptions().latest_filename;
  return prefix_of(checkpoint).append(kMarkSuffix) + (is_usual ? "" : "." + state_file.latest_filename);
}

SeriesSave::SeriesSave(SaveTarget target)
    : target_(std::move(target)),
      folder_(folder_of(target_.prefix)),
      storage_(storage_for(target_.prefix, target_.state_file.io)) {
  // As the names in a listing are spelled.
  target_.prefix = join_path(folder_, base_name(target_.prefix));
  make_folders(*storage_, folder_, target_.state_file.durable);
  lock_ = storage_->try_lock(lock_path(mark_path(target_.prefix, target_.state_file)));
  if (!lock_) {
    throw IoError(fmt::format("{}: another save to this path is running", target_.prefix), EBUSY);
  }
  warn_of_failure(kNotCleared, [&] { clear_dead_ones(); });
  // The mark must not lay claim to what is there already.
  const std::vector<std::string> paths = paths_in_folder(*storage_, folder_);
  if (saved_to(*storage_, target_.prefix, paths).empty() &&
      std::ranges::count(paths, target_.prefix + "." + target_.meta_graph_suffix) == 0) {
    mark(target_.prefix);
    sync();
  }
}

SeriesSave::~SeriesSave() {
  try {
    if (!is_published_) {
      settle_mark(target_.prefix);
    }
  } catch (const std::exception&) {
    // The mark stays for the next save.
  }
}

void SeriesSave::clear_dead_ones() {
  const bool durable = target_.state_file.durable;
  clear_dead_saves(*storage_, folder_, durable,
                   [&](const std::string& prefix) { return is_of_series(prefix, target_.series); });
  const std::string mark_suffix = mark_path("", target_.state_file);
  const std::string meta_suffix = "." + target_.meta_graph_suffix;
  std::set<std::string> marked;
  for (const std::string& name : storage_->list(folder_)) {
    if (const std::optional<std::string> prefix = prefix_behind(name, mark_suffix, target_)) {
      marked.insert(*prefix);
    } else if (const auto owner = prefix_behind(name, meta_suffix, target_); owner && !name.ends_with(meta_suffix)) {
      // Claiming a file clears its lock and its pending files.
      unless_busy([&] { const SaveClaim cleared(*storage_, *owner + meta_suffix, durable); });
    }
  }
  for (const std::string& prefix : marked) {
    warn_of_failure(kNotCleared, [&] { unless_busy([&] { take_over(prefix); }); });
  }
}

void SeriesSave::take_over(const std::string& prefix) {
  const StateFileOptions& file = target_.state_file;
  if (prefix != target_.prefix) {
    if (const std::unique_ptr<StorageLock> dead = storage_->try_lock(lock_path(mark_path(prefix, file)))) {
      std::ranges::move(settle_mark(prefix), std::back_inserter(strays_));
    }
    return;
  }
  // A dead save of this very step gives way now, unless the new one can replace it in one step.
  for (const std::string& stray : settle_mark(prefix)) {
    if (target_.is_sharded_v1 || stray != prefix) {
      remove_checkpoint(stray, {file.io, target_.meta_graph_suffix, file.durable});
    }
  }
}

/// Clears the unfinished files under a mark whose lock this process holds, and returns the strays there. The mark stays
/// only if there are any.
std::vector<std::string> SeriesSave::settle_mark(const std::string& prefix) {
  const std::string path = mark_path(prefix, target_.state_file);
  const std::optional<FileStatus> marked = storage_->status(path);
  if (!marked) {
    return {};
  }
  const SaveClaim claim(*storage_, prefix, target_.state_file.durable);
  const MarkVerdict verdict = judge_mark(*storage_, prefix, marked->modified, target_);
  if (verdict == MarkVerdict::kListed) {
    storage_->remove(path);
    return {};
  }
  // A deletion that died may not have synced the removal of the index, which must not come back without its data.
  sync();
  std::vector<std::string> strays;
  bool is_empty = true;
  for (const CheckpointFiles& files : saved_to(*storage_, prefix, claim.neighbours())) {
    if (is_unfinished(files)) {
      std::ranges::for_each(files.data, [&](const std::string& file) { storage_->remove(file); });
      continue;
    }
    is_empty = false;
    if (verdict == MarkVerdict::kUnlisted && checkpoint_exists(files.path, target_.state_file.io)) {
      strays.push_back(files.path);
    }
  }
  if (is_empty) {
    remove_meta_graph(*storage_, prefix, target_.meta_graph_suffix);
    write_keep_notes(*storage_, prefix, {}, false);
  }
  if (strays.empty()) {
    sync();
    storage_->remove(path);
  }
  return strays;
}

void SeriesSave::publish(const std::function<CheckpointState()>& next_state, std::vector<std::string> surplus) {
  surplus_ = std::move(surplus);
  std::erase_if(strays_, [&](const std::string& stray) {
    return std::ranges::any_of(surplus_, [&](const std::string& path) { return base_name(path) == base_name(stray); });
  });
  std::ranges::for_each(surplus_, [&](const std::string& path) { mark(path); });
  if (!surplus_.empty()) {
    sync();
  }
  const StateFileOptions& file = target_.state_file;
  const std::string path = state_file_path(folder_, file.latest_filename);
  publish_side_file(
      *storage_, path, [&] { return state_file_text(*storage_, path, next_state(), file); }, file.durable);
  is_published_ = true;
}

void SeriesSave::finish(const std::function<bool(const std::string& path)>& is_wanted) {
  const StateFileOptions& file = target_.state_file;
  std::vector<std::string> settled = {target_.prefix};
  bool has_deleted = false;
  const auto delete_unless = [&](const std::string& path, const std::function<bool()>& stays) {
    warn_of_failure(fmt::format("the old checkpoint {} could not be deleted", path), [&] {
      if (!stays()) {
        remove_checkpoint(path, {file.io, target_.meta_graph_suffix, file.durable});
        write_keep_notes(*storage_, path, {}, false);
        has_deleted = true;
      }
      settled.push_back(path);
    });
  };
  for (const std::string& path : surplus_) {
    delete_unless(path, [] { return false; });
  }
  for (const std::string& path : strays_) {
    // Whoever has pinned or rewritten it since has taken its mark.
    delete_unless(path, [&] { return (is_wanted && is_wanted(path)) || !is_file(*storage_, mark_path(path, file)); });
  }
  warn_of_failure(target_.prefix + " is saved, but tidying up after it failed", [&] {
    if (has_deleted) {
      sync();
    }
    std::ranges::for_each(settled, [&](const std::string& path) { storage_->remove(mark_path(path, file)); });
  });
}

void SeriesSave::mark(const std::string& checkpoint) {
  write_file(*storage_, mark_path(checkpoint, target_.state_file), "", false);
}

/// A mark must be on disk before what it is about, and leave it only afterwards.
void SeriesSave::sync() {
  if (target_.state_file.durable) {
    storage_->sync_folder(folder_);
  }
}

void SeriesSave::warn_of_failure(std::string_view consequence, const std::function<void()>& action) const {
  try {
    action();
  } catch (const Error& error) {
    warn(target_.state_file.io, fmt::format("{}: {}", consequence, error.what()));
  }
}

}  // namespace tensorkeep::train
