#include "objects/manager_core.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"
#include "folder/stored_checkpoint.h"
#include "group/messages.h"
#include "storage/aliased_storage.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep::train {
namespace {

std::string encode_folder_view(const FolderView& view) {
  return encode_texts({view.latest, encode_texts(view.listed), encode_texts(view.best), encode_texts(view.pinned),
                       std::to_string(view.highest_number)});
}

FolderView decode_folder_view(std::string_view message) {
  const std::vector<std::string> fields = decode_texts(message, 5);
  return {fields[0], decode_texts(fields[1]), decode_texts(fields[2]), decode_texts(fields[3]), std::stoll(fields[4])};
}

void check_manager_options(const ManagerOptions& options) {
  const std::string& name = options.checkpoint_name;
  if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
    throw InvalidArgumentError(
        fmt::format("checkpoint_name must be a name with no folder in it, not {}", quote(options.checkpoint_name)));
  }
  if (!options.save.write.base.empty()) {
    throw InvalidArgumentError("a manager chooses the base of each save itself; make it incremental instead");
  }
  if (options.incremental && (options.save.shard_of || options.save.write.shards != 0)) {
    throw InvalidArgumentError(
        "an incremental manager groups tensors by whether they change, so shards cannot be chosen");
  }
  if (options.checkpoint_interval && !options.step_counter) {
    throw InvalidArgumentError("checkpoint_interval needs a step_counter");
  }
  if (options.checkpoint_interval.value_or(0) < 0) {
    throw InvalidArgumentError("checkpoint_interval cannot be negative");
  }
}

/// The first byte of what a rank reports about a checkpoint that it cannot read. The reason follows.
constexpr char kCandidateGone = 'g';
constexpr char kCandidateDamaged = 'd';

/// Runs `action`, and says why if the checkpoint is at fault. A failure of storage says nothing about the checkpoint:
/// going back to an older one because of it would throw good work away.
std::string checkpoint_fault(const std::function<void()>& action) {
  try {
    action();
    return "";
  } catch (const NotFoundError& error) {
    return kCandidateGone + std::string(error.what());
  } catch (const CorruptError& error) {
    return kCandidateDamaged + std::string(error.what());
  }
}

std::string first_fault(std::vector<std::string> reports) {
  const auto fault = std::ranges::find_if(reports, [](const std::string& report) { return !report.empty(); });
  if (fault == reports.end()) {
    return "";
  }
  return reports.size() == 1 ? *fault : fmt::format("{} (seen by rank {})", *fault, fault - reports.begin());
}

[[noreturn]] void refuse_fresh_start(const std::string& directory, const std::vector<std::string>& faults) {
  const std::string message = fmt::format(
      "{}: it has {} on record or on disk, but none is whole; to start afresh, empty it or use another folder. The "
      "newest: {}",
      directory, counted(faults.size(), "checkpoint"), faults.front().substr(1));
  if (std::ranges::all_of(faults, [](const std::string& fault) { return fault[0] == kCandidateGone; })) {
    throw NotFoundError(message);
  }
  throw CorruptError(message);
}

}  // namespace

struct ManagerCore::Shared {
  /// Only rank 0 has one.
  std::unique_ptr<ManagedFolder> folder;
  /// Under lock_shared_state.
  FolderView view;
  /// Of the last save or restore, if there is an interval. Only the caller's thread touches it.
  std::optional<std::int64_t> last_step;

  std::string encoded_view() const { return encode_folder_view(folder->view()); }

  void update_view(const std::string& encoded) {
    FolderView decoded = decode_folder_view(encoded);
    const std::unique_lock lock = lock_shared_state();
    view = std::move(decoded);
  }
};

ManagerCore::ManagerCore(std::shared_ptr<CheckpointCore> checkpoint, std::string directory,
                         const ManagerOptions& options)
    : checkpoint_(std::move(checkpoint)),
      directory_(std::move(directory)),
      io_(anchored(options.save.write.io, directory_)),
      group_(options.save.write.group),
      shared_(std::make_shared<Shared>()) {
  check_manager_options(options);
  // The manager before this one may still be writing to the folder.
  join_background_saves(join_path(directory_, options.checkpoint_name), io_);
  ManagerOptions fixed = options;
  fixed.save.write.io = io_;
  change_folder("opening a manager's folder",
                [&] { shared_->folder = std::make_unique<ManagedFolder>(directory_, fixed); });
}

void ManagerCore::change_folder(std::string_view step, const std::function<void()>& action) {
  const auto act = [&](const std::vector<std::string>&) {
    action();
    return shared_->encoded_view();
  };
  shared_->update_view(run_on_rank_zero(group_.get(), step, no_report, act));
}

void ManagerCore::refresh() {
  join_background_saves(join_path(directory_, "checkpoint"), io_);
  change_folder("reading the state file", [&] { shared_->folder->refresh(); });
}

FolderView ManagerCore::view() const {
  const std::unique_lock lock = lock_shared_state();
  return shared_->view;
}

std::optional<std::string> ManagerCore::save(const FreshObjects& objects, const ManagerSaveOptions& request,
                                             const ManagerOptions& options) {
  if (request.metric && options.keep_best == 0) {
    throw InvalidArgumentError("a metric has no effect unless the manager has keep_best");
  }
  // Ranks would see a failure at different steps, so a group hears of it only when the next save is due.
  if (!group_ && checkpoint_->has_failed_save()) {
    checkpoint_->wait(io_);
  }
  const std::optional<std::int64_t> step =
      options.checkpoint_interval ? std::optional(options.step_counter()) : std::nullopt;
  const std::optional<std::int64_t> last = shared_->last_step;
  // Each rank decides this for itself, so that a step with nothing to save waits for nobody.
  if (step && last &&
      (*step == *last || (request.check_interval && (*step < *last || *step - *last < options.checkpoint_interval)))) {
    return std::nullopt;
  }

  const CheckpointCore::ExclusiveUse use(*checkpoint_, io_);
  refresh();
  // Objects that were to be built after the restore have been by now, and this save is the first without the rest.
  if (const std::shared_ptr<Restoration> resumed = std::exchange(resumed_, nullptr)) {
    resumed->drop_downloads();
    if (const std::optional<std::string> warning = resumed->parting_warning()) {
      resumed->expect_partial();
      warn(io_, *warning);
    }
  }
  const std::int64_t counter = checkpoint_->counter();
  const std::int64_t count = next_count(request.checkpoint_number ? counter : std::max(counter, view().highest_number));
  std::string path =
      join_path(directory_, fmt::format("{}-{}", options.checkpoint_name, request.checkpoint_number.value_or(count)));
  const KeepNotes notes{request.metric, request.pin};
  const std::shared_ptr<Shared> shared = shared_;
  SaveSteps steps;
  steps.around = [shared, path, notes](const std::function<void()>& write) {
    shared->folder->save(path, notes, write);
    return shared->encoded_view();
  };
  steps.update_view = [shared](const std::string& view) { shared->update_view(view); };
  steps.undo = [shared, last] { shared->last_step = last; };
  const auto choose_base = [&](const std::vector<std::string>&) { return shared->folder->choose_base(path, notes); };
  const std::string base =
      options.incremental ? run_on_rank_zero(group_.get(), "choosing a base", no_report, choose_base) : "";
  LiveObjects& live = objects();
  shared_->last_step = step;
  CheckpointOptions how = options.save;
  how.write.io = io_;
  // The other ranks' files would be missing from what the folder's storage knows.
  if (!group_) {
    how.write.io.storage = shared_->folder->storage();
  }
  how.metadata = request.metadata.empty() ? how.metadata : request.metadata;
  how.write.incremental = options.incremental;
  how.write.base = base.empty() ? "" : join_path(directory_, base);
  checkpoint_->write_counted(use, live, path, count, how, std::move(steps));
  return path;
}

std::optional<ManagerCore::Resumed> ManagerCore::restore_or_initialize(const FreshObjects& objects,
                                                                       const ManagerOptions& options,
                                                                       const CheckpointReadOptions& read) {
  std::optional<Resumed> resumed = restore_newest_whole(objects, read);
  if (resumed && options.checkpoint_interval) {
    shared_->last_step = options.step_counter();
  }
  if (!resumed && options.init_fn) {
    options.init_fn();
  }
  return resumed;
}

std::optional<ManagerCore::Resumed> ManagerCore::restore_newest_whole(const FreshObjects& objects,
                                                                      const CheckpointReadOptions& read) {
  const CheckpointCore::ExclusiveUse use(*checkpoint_, io_);
  for (int look = 1;; ++look) {
    bool is_overtaken = false;
    std::optional<Resumed> resumed = restore_first_whole(objects, read, look, is_overtaken);
    if (!is_overtaken) {
      return resumed;
    }
  }
}

/// Gives up, with `is_overtaken`, if a candidate is gone because another process has saved since it was listed.
std::optional<ManagerCore::Resumed> ManagerCore::restore_first_whole(const FreshObjects& objects,
                                                                     const CheckpointReadOptions& read, int look,
                                                                     bool& is_overtaken) {
  refresh();
  const std::string encoded =
      run_on_rank_zero(group_.get(), "listing checkpoints", no_report,
                       [&](const std::vector<std::string>&) { return encode_texts(shared_->folder->candidates()); });
  std::vector<std::string> unreadable;
  std::vector<std::string> faults;
  for (const std::string& path : decode_texts(encoded)) {
    std::shared_ptr<Restoration> restoration;
    LiveObjects* live = nullptr;
    const auto examine = [&] {
      live = &objects();
      return checkpoint_fault([&] { restoration = open_verified(path, *live, read); });
    };
    if (std::string fault = run_on_rank_zero(group_.get(), "verifying a checkpoint", examine, first_fault);
        !fault.empty()) {
      const auto has_moved_on = [&](const std::vector<std::string>&) {
        return shared_->folder->is_overtaken(look) ? "yes" : "";
      };
      if (fault[0] == kCandidateGone &&
          !run_on_rank_zero(group_.get(), "looking again", no_report, has_moved_on).empty()) {
        is_overtaken = true;
        return std::nullopt;
      }
      unreadable.push_back(path);
      faults.push_back(std::move(fault));
      continue;
    }
    const auto restore = [&] {
      for (std::size_t index = 0; index < faults.size(); ++index) {
        warn(io_, fmt::format("resuming from {}, because {} cannot be read: {}", path, unreadable[index],
                              faults[index].substr(1)));
      }
      restoration->execute(*live);
      if (const auto missing = restoration->failure(RestoreCheck::kExistingObjectsMatched, *live)) {
        warn(io_, *missing);
      }
      return "";
    };
    const auto damage_of = [&](const std::string& other) {
      const std::string fault =
          checkpoint_fault([&] { RestorePlan(Reader::open(other, {.io = io_}), false).verify(0, 1); });
      return fault.empty() ? fault : fault.substr(1);
    };
    shared_->update_view(
        run_on_rank_zero(group_.get(), "restoring a checkpoint", restore, [&](const std::vector<std::string>&) {
          shared_->folder->resumed(path, unreadable, damage_of);
          return shared_->encoded_view();
        }));
    resumed_ = restoration;
    return Resumed{path, restoration};
  }
  if (!faults.empty()) {
    refuse_fresh_start(directory_, faults);
  }
  return std::nullopt;
}

std::shared_ptr<Restoration> ManagerCore::open_verified(const std::string& path, LiveObjects& objects,
                                                        CheckpointReadOptions read) const {
  // Reader::open would look around for what a person might have meant by a path that leads nowhere.
  if (!examine_checkpoint(*storage_for(path, io_), path)) {
    throw NotFoundError(fmt::format("{}.index is gone", path));
  }
  read.read.io = io_;
  auto restoration = std::make_shared<Restoration>(path, read);
  restoration->prepare(objects);
  restoration->require_some_match(objects);
  restoration->verify(group_ ? group_->rank() : 0, group_ ? group_->size() : 1);
  return restoration;
}

void ManagerCore::set_pinned(const std::string& prefix, bool pinned) {
  const CheckpointCore::ExclusiveUse use(*checkpoint_, io_);
  change_folder("pinning a checkpoint", [&] { shared_->folder->set_pinned(prefix, pinned); });
}

}  // namespace tensorkeep::train
