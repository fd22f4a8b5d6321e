#include "objects/checkpoint_core.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/crc32c.h"
#include "core/errors.h"
#include "core/parallel.h"
#include "core/text.h"
#include "folder/folder_state.h"
#include "folder/keep_notes.h"
#include "formats/table.h"
#include "group/group_round.h"
#include "objects/object_tensors.h"
#include "storage/aliased_storage.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep::train {
namespace {

/// A save that needs nothing more from the objects but, unless it has a snapshot, their memory.
struct ReadySave {
  ReadySave(const std::string& path, const WriteOptions& options) : writer(path, options) {}

  Writer writer;
  ObjectTensors tensors;
  std::shared_ptr<Snapshot> snapshot;
};

std::shared_ptr<ReadySave> make_ready(LiveObjects& objects, const std::string& path, const CheckpointOptions& options,
                                      const std::shared_ptr<Snapshot>& snapshot) {
  if (!writer_of(options.write.format).holds_objects) {
    throw InvalidArgumentError(
        fmt::format("{}: objects are saved as v2, not as {}", path, format_name(options.write.format)));
  }
  WriteOptions write = options.write;
  if (options.asynchronous) {
    write.io.progress = nullptr;
  }
  auto save = std::make_shared<ReadySave>(path, write);
  save->tensors = gather_tensors(objects, options);
  if (options.asynchronous) {
    snapshot->take(save->tensors.views, save->tensors.devices, thread_count(write.io.threads));
    save->snapshot = snapshot;
  }
  save->tensors.add_to(save->writer);
  return save;
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Only one rank's graph is stored, so objects that another has to itself could never be restored.
void require_same_graphs(const std::string& path, const std::vector<std::string>& fingerprints) {
  const auto other = std::ranges::find_if(fingerprints, [&](const std::string& own) { return own != fingerprints[0]; });
  if (other != fingerprints.end()) {
    throw InvalidArgumentError(fmt::format(
        "{}: all ranks must save the same graph of objects under the same name, but rank 0 has {} and rank {} has {}",
        path, fingerprints[0], other - fingerprints.begin(), *other));
  }
}

std::string folder_of_save(const std::string& path, const IoOptions& io) {
  return storage_for(path, io)->canonical(folder_of(path));
}

/// A background save must not follow the process to another working folder.
CheckpointOptions anchored_options(CheckpointOptions options, const std::string& path) {
  if (options.asynchronous) {
    options.write.io = anchored(options.write.io, path);
  }
  return options;
}

void complete_save(ReadySave& save, const std::string& path, const CheckpointOptions& options, const SaveSteps& steps) {
  Collective* group = options.write.group.get();
  const IoOptions& io = options.write.io;
  const auto nothing = [](const std::vector<std::string>&) { return ""; };
  const auto call_back = [&] {
    for (const auto& callback : options.write_callbacks) {
      callback(path);
    }
    return "";
  };
  std::string_view next_round = "beginning a save";
  const auto write = [&] {
    run_on_rank_zero(group, std::exchange(next_round, ""), no_report, nothing);
    save.writer.commit();
    run_on_rank_zero(group, "calling back after a save", call_back, nothing);
    next_round = "recording a save";
  };
  // All ranks hear of a failure within `write` there. One before or after it is rank 0's, and ends the next round.
  std::string result;
  std::exception_ptr failure;
  try {
    if (group != nullptr && group->rank() != 0) {
      write();
    } else if (steps.around) {
      result = steps.around(write);
    } else {
      refuse_to_overwrite_pin(*storage_for(path, io), path, io);
      write();
    }
  } catch (...) {
    if (next_round.empty()) {
      throw;
    }
    failure = std::current_exception();
  }
  const std::string record = run_on_rank_zero(group, next_round, no_report, [&](const std::vector<std::string>&) {
    if (failure) {
      std::rethrow_exception(failure);
    }
    return result;
  });
  if (steps.update_view) {
    steps.update_view(record);
  }
  note_successful_save(folder_of_save(path, io));
}

}  // namespace

std::string run_on_rank_zero(Collective* group, std::string_view step, const std::function<std::string()>& report,
                             const std::function<std::string(std::vector<std::string> reports)>& decide) {
  return group != nullptr ? run_round(*group, step, report, decide) : decide({report()});
}

std::int64_t next_count(std::int64_t count) {
  if (count == INT64_MAX) {
    throw InvalidArgumentError(fmt::format("there is no checkpoint number after {}", count));
  }
  return count + 1;
}

CheckpointCore::ExclusiveUse::ExclusiveUse(CheckpointCore& core, const IoOptions& io)
    : release_(nullptr, [](std::atomic<ProcessId>* user) { *user = 0; }) {
  if (core.user_.exchange(process_id()) == process_id()) {
    throw InvalidArgumentError(
        "this Checkpoint is in the middle of another save, restore or wait; in a signal handler, set a flag and let "
        "the training loop save");
  }
  release_.reset(&core.user_);
  core.call_began_ = std::chrono::steady_clock::now();
  if (!core.background_) {
    return;
  }
  core.background_->join(io);
  constexpr double kLeastWaitSeconds = 0.001;
  if (const double waited = seconds_since(core.call_began_); core.log_ && waited >= kLeastWaitSeconds) {
    core.log_(fmt::format("waited {:.3f} s for the background save of {}", waited,
                          printable(without_credentials(core.background_path_))));
  }
  const std::exception_ptr failure = std::exchange(core.background_, nullptr)->collect();
  const std::function<void()> undo = std::exchange(core.undo_background_, nullptr);
  if (failure) {
    if (undo) {
      undo();
    }
    std::rethrow_exception(failure);
  }
}

void CheckpointCore::join() const noexcept {
  if (background_) {
    background_->join();
  }
}

std::string CheckpointCore::write(LiveObjects& objects, const std::string& prefix, const CheckpointOptions& options) {
  const ExclusiveUse use(*this, options.write.io);
  start(objects, prefix, anchored_options(options, prefix), {});
  return prefix;
}

std::string CheckpointCore::save(LiveObjects& objects, const std::string& prefix, const CheckpointOptions& given) {
  const CheckpointOptions options = anchored_options(given, prefix);
  const ExclusiveUse use(*this, options.write.io);
  const std::int64_t count = next_count(counter());
  std::string path = fmt::format("{}-{}", prefix, count);
  const auto around = [path, io = options.write.io,
                       durable = options.write.durable](const std::function<void()>& write) {
    const std::shared_ptr<Storage> storage = storage_for(path, io);
    refuse_to_overwrite_pin(*storage, path, io);
    read_folder_state(*storage, folder_of(path)).require_replaceable();
    write();
    update_checkpoint_state(folder_of(path), {path}, {.io = io, .durable = durable});
    return "";
  };
  write_counted(use, objects, path, count, options, {.around = around});
  return path;
}

void CheckpointCore::write_counted(const ExclusiveUse& /*use*/, LiveObjects& objects, const std::string& path,
                                   std::int64_t count, const CheckpointOptions& options, SaveSteps steps) {
  steps.undo = [counter = counter_, before = std::exchange(*counter_, count), undo = std::move(steps.undo)] {
    *counter = before;
    if (undo) {
      undo();
    }
  };
  try {
    start(objects, path, options, steps);
  } catch (...) {
    steps.undo();
    throw;
  }
}

void CheckpointCore::start(LiveObjects& objects, const std::string& path, const CheckpointOptions& options,
                           const SaveSteps& steps) {
  std::shared_ptr<ReadySave> save;
  const auto get_ready = [&] {
    save = make_ready(objects, path, options, snapshot_);
    return fmt::format("{} (graph {:08x})", quote(base_name(path)), crc32c(save->tensors.graph));
  };
  run_on_rank_zero(options.write.group.get(), "starting a save", get_ready,
                   [&](const std::vector<std::string>& fingerprints) {
                     require_same_graphs(path, fingerprints);
                     return "";
                   });
  if (options.write.group && !warned_of_replicas_) {
    if (const std::string warning = compare_replicas(*options.write.group, save->tensors); !warning.empty()) {
      warned_of_replicas_ = true;
      warn(options.write.io, fmt::format("{}: {}", path, warning));
    }
  }
  const std::optional<double> stall = options.asynchronous ? std::optional(seconds_since(call_began_)) : std::nullopt;
  auto work = [save = std::move(save), path, options, steps, log = log_, began = call_began_, stall] {
    complete_save(*save, path, options, steps);
    if (log) {
      const double seconds = seconds_since(began);
      log(save_summary(path, save->tensors.bytes(), stall.value_or(seconds), seconds));
    }
  };
  if (!options.asynchronous) {
    work();
    return;
  }
  background_path_ = path;
  undo_background_ = steps.undo;
  background_ = std::make_unique<BackgroundSave>(path, folder_of_save(path, options.write.io), std::move(work));
}

std::shared_ptr<Restoration> CheckpointCore::read(LiveObjects& objects, const std::optional<std::string>& path,
                                                  const CheckpointReadOptions& options) {
  const ExclusiveUse use(*this, options.read.io);
  if (path) {
    join_background_saves(*path, options.read.io);
  }
  auto restoration = std::make_shared<Restoration>(path, options);
  restoration->prepare(objects);
  restoration->execute(objects);
  return restoration;
}

}  // namespace tensorkeep::train
