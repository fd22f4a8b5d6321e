#include "folder/commit.h"

#include <fmt/core.h>

#include <algorithm>

#include "codec/state_file.h"
#include "core/errors.h"
#include "folder/file_owner.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"

namespace tensorkeep {
namespace {

/// A file at the very path of a save is the caller's to overwrite, unless it plainly has another purpose.
bool has_other_purpose(const FileHead& file) {
  return !file.is_blank() && (recognise(file) != nullptr || base_name(file.path) == kUsualStateFile ||
                              format::resembles_state_file(file.bytes));
}

std::string path_to_save(const FormatDriver& driver, const std::string& path) {
  return driver.shards != nullptr && !driver.shards->free_index_ending.empty() &&
                 parse_file_name(path).driver == &driver
             ? save_path_of(path)
             : path;
}

}  // namespace

std::pair<PathLock, Inventory> enter_folder(Storage& storage, const std::string& path, PathLock::Wait wait,
                                            const std::function<Inventory()>& list, bool durable) {
  const bool is_new = make_folders(storage, folder_of(path), durable);
  PathLock lock(storage, path, wait);
  Inventory inventory = list();
  if (durable && !is_new && inventory.holds_only_locks()) {
    sync_folder_name(storage, folder_of(path));
  }
  return {std::move(lock), std::move(inventory)};
}

Commit::Commit(Storage& storage, const std::string& path, Format format, bool durable)
    : storage_(storage),
      driver_(driver_of(format)),
      given_path_(path_to_save(driver_, path)),
      path_(join_path(folder_of(given_path_), base_name(given_path_))),
      durable_(durable) {}

Commit::~Commit() {
  if (!is_staging_) {
    return;
  }
  for (int shard = 0; shard < shards_; ++shard) {
    remove_quietly(storage_, shard_path(shard));
  }
  for (const auto& [shard, file] : created_) {
    if (file != shard_path(shard)) {
      remove_quietly(storage_, file);
    }
  }
}

void Commit::begin(int shards) {
  shards_ = shards;
  refuse_misleading_name();
  auto [lock, inventory] = enter_folder(
      storage_, path_, PathLock::Wait::kForTidy, [&] { return Inventory::around(storage_, path_); }, durable_);
  lock_ = std::move(lock);
  old_ = survey_path(inventory, path_);
  // A dead marker would lay claim to the new checkpoint. A storage whose locks do not show cannot tell it from a live
  // one.
  sweep(storage_, old_,
        {.holds_lock = true, .dead_holder = lock_->dead_holder(), .voids_markers = inventory.has(lock_path(path_))},
        durable_);
  refuse_conflicts(inventory);
  choose_generation(inventory);
  // Only the lock's file tells the shards of a dead save from those of a checkpoint that has lost its index.
  if (shards_ > 0 && (old_.whole() == nullptr || old_.whole()->location.format != driver_.format)) {
    sync();
  }
  is_staging_ = true;
}

void Commit::refuse_misleading_name() const {
  const FolderFile name = parse_file_name(file_path(0, 0));
  const bool is_plain = shards_ == 0 && name.role == FileRole::kPlain;
  if (!is_plain && (name.role != FileRole::kShard || name.driver != &driver_)) {
    throw InvalidArgumentError(
        fmt::format("{}: a {} file cannot have the name of {}; choose another", name.path, driver_.name,
                    name.driver != nullptr ? fmt::format("a file of a {} checkpoint", name.driver->name)
                                           : "a file that accompanies a checkpoint"));
  }
}

void Commit::refuse_conflicts(const Inventory& inventory) const {
  if (const std::string owner = owner_of_shard(inventory, path_); !owner.empty()) {
    throw InvalidArgumentError(fmt::format("{}: it is a shard of {}, which a save there would damage", path_, owner));
  }
  const Form form = form_of(driver_, shards_ == 0);
  if (form != Form::kIndexWithBareData && inventory.has(path_) && is_folder(storage_, path_)) {
    throw InvalidArgumentError(
        fmt::format("{}: it is a folder; name a checkpoint in it, such as {}", path_, join_path(path_, "model")));
  }
  if (const std::string opened = opening_path();
      opened != given_path_ && !inventory.at(opened).files.empty() && find_by_prefix(storage_, opened)) {
    throw InvalidArgumentError(fmt::format(
        "{}: another checkpoint of just that name would hide the new one; save under another name", opened));
  }
  for (const StoredCheckpoint& old : old_.checkpoints) {
    const Form old_form = form_of(driver_of(old.location.format), old.commit_point == path_);
    const bool is_overwritten = form == Form::kFile && old_form == Form::kFile;
    if (old.is_foreign && old_form <= form && (!is_overwritten || test_file(storage_, path_, has_other_purpose))) {
      throw InvalidArgumentError(
          fmt::format("{}: {} is no part of a checkpoint that a save may replace, and would {}; move it, or save under "
                      "another name",
                      path_, old.commit_point, old_form == form ? "be overwritten" : "hide the new one"));
    }
    if (form == Form::kShardsAlone) {
      throw UnsupportedError(
          fmt::format("{}: with {} there, a sharded V1 checkpoint cannot be overwritten or written, because its files "
                      "cannot all appear in one step; save under another name, or remove that first",
                      path_, old.location.path));
    }
  }
}

void Commit::choose_generation(const Inventory& inventory) {
  if (index().empty()) {
    return;
  }
  std::set<std::string> wanted_by_old;
  for (const StoredCheckpoint& old : old_.checkpoints) {
    wanted_by_old.insert(old.missing.begin(), old.missing.end());
  }
  // The sweep has removed some of what was listed.
  const auto is_taken = [&](const std::string& file) {
    return wanted_by_old.contains(file) || (inventory.has(file) && storage_.status(file));
  };
  for (int shard = 0; shard < shards_;) {
    const bool is_free = !is_taken(shard_path(shard));
    generation_ += is_free ? 0 : 1;
    shard = is_free ? shard + 1 : 0;
  }
}

std::string Commit::file_path(int shard, int generation) const {
  return shards_ == 0 ? path_ : driver_.shards->shard_path(path_, shard, shards_, generation);
}

std::unique_ptr<WritableFile> Commit::create(int shard, std::uint64_t size) {
  // With no index to wait for, a file takes effect as soon as it has its name. An upload gets that only when whole.
  const bool is_pending = index().empty() && storage_.traits().is_file_system;
  const std::string path = is_pending ? pending_path(shard_path(shard)) : shard_path(shard);
  {
    const std::lock_guard lock(mutex_);
    created_[shard] = path;
  }
  std::unique_ptr<WritableFile> file = storage_.create(path, size, durable_);
  inherit_data_permissions(path);
  return file;
}

std::string Commit::share(int shard, const std::string& from) {
  note_shared(shard);
  return storage_.share(from, shard_path(shard), permissions_to_keep(), durable_) ? shard_path(shard) : "";
}

void Commit::note_shared(int shard) {
  const std::lock_guard lock(mutex_);
  created_[shard] = shard_path(shard);
}

/// The old checkpoint's index or its first file of data, or "" if there is none.
std::string Commit::old_file(bool is_index) const {
  const auto old = std::ranges::find_if(old_.checkpoints, [&](const StoredCheckpoint& one) {
    return !one.is_foreign || (shards_ == 0 && one.commit_point == path_);
  });
  return old == old_.checkpoints.end() ? "" : is_index || old->shards.empty() ? old->commit_point : old->shards[0];
}

void Commit::inherit_permissions(const std::string& from, const std::string& to) const {
  if (!from.empty()) {
    storage_.copy_permissions(from, to);
  }
}

void Commit::inherit_data_permissions(const std::string& to) const {
  inherit_permissions(old_file(false), to);
  // Data that is read-only beside an index that is not was made so by sharing, and not by its owner.
  if (driver_.has_bare_data() && old_file(true) != old_file(false)) {
    storage_.copy_write_permissions(old_file(true), to);
  }
}

std::string Commit::publish(const IndexEncoder& encode_index) {
  if (index().empty()) {
    for (const auto& [shard, file] : created_) {
      if (file != shard_path(shard)) {
        storage_.rename(file, shard_path(shard));
      }
    }
    is_staging_ = false;
    sync();
  } else {
    for (int shard = 0; shard < shards_; ++shard) {
      if (!created_.contains(shard)) {
        inherit_data_permissions(shard_path(shard));
      }
    }
    publish_index(encode_index(generation_), old_file(true));
  }
  with_context([&] { return given_path_ + ": the new checkpoint is in place, but clearing the old one away failed"; },
               [&] {
                 remove_old_checkpoint();
                 move_to_usual_names(encode_index);
               });
  return opening_path();
}

std::string Commit::opening_path() const {
  return shards_ == 0 ? given_path_ : driver_.shards->location(given_path_, shards_).path;
}

void Commit::publish_index(const std::string& bytes, const std::string& like) {
  PendingFile pending(storage_, index(), bytes.size(), durable_);
  inherit_permissions(like, pending.path());
  pending.file().write(0, bytes);
  pending.finish();
  // The names of the shards must be on disk before the name of an index that refers to them.
  sync();
  // Even a publish that reports failure may have happened, on a network.
  is_staging_ = false;
  pending.publish();
}

void Commit::remove_old_checkpoint() {
  Evidence evidence{.is_superseded = true, .new_format = driver_.format, .needed = {index()}};
  for (int shard = 0; shard < std::max(shards_, 1); ++shard) {
    evidence.needed.insert(shard_path(shard));
  }
  for (const StoredCheckpoint& old : old_.checkpoints) {
    if (!old.is_partial_set()) {
      evidence.unwanted.insert(old.commit_point);
    }
  }
  remove_obsolete(storage_, judge_files(old_, evidence), durable_);
  // Once the lock is gone, nothing would show that shards of another format are leftovers.
  const auto has_other_shards = [&](const StoredCheckpoint& old) {
    return !old.shards.empty() && (old.location.format != driver_.format || !old.location.files.empty());
  };
  if (std::ranges::any_of(old_.checkpoints, has_other_shards)) {
    sync();
  }
}

void Commit::move_to_usual_names(const IndexEncoder& encode_index) {
  if (generation_ == 0 || !storage_.traits().is_file_system) {
    return;
  }
  for (int shard = 0; shard < shards_; ++shard) {
    if (storage_.status(file_path(shard, 0))) {
      return;
    }
  }
  for (int shard = 0; shard < shards_; ++shard) {
    if (!storage_.link(shard_path(shard), file_path(shard, 0))) {
      return;
    }
  }
  publish_index(encode_index(0), index());
  for (int shard = 0; shard < shards_; ++shard) {
    storage_.remove(shard_path(shard));
  }
}

void Commit::sync() const {
  if (durable_) {
    storage_.sync_folder(folder_of(path_));
  }
}

}  // namespace tensorkeep
