#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "objects/background_save.h"
#include "objects/live_objects.h"
#include "objects/restoration.h"
#include "objects/snapshot.h"
#include "platform/process.h"
#include "tensorkeep/checkpoint.h"

namespace tensorkeep::train {

/// run_round, for a process that may be alone.
std::string run_on_rank_zero(Collective* group, std::string_view step, const std::function<std::string()>& report,
                             const std::function<std::string(std::vector<std::string> reports)>& decide);

/// For a step in which only rank 0 acts.
inline std::string no_report() { return ""; }

/// What a save does besides writing its checkpoint. Any may be null. Except for `undo` they may run in the background,
/// and so must own what they use.
struct SaveSteps {
  /// On rank 0: does all that goes before and after the files, and in between calls `write`, which the other ranks join
  /// and which ends with the write callbacks. Null only refuses to overwrite a pinned checkpoint.
  std::function<std::string(const std::function<void()>& write)> around{};
  /// On every rank, with the result of `around`.
  std::function<void(const std::string&)> update_view{};
  /// On the caller's thread, once a failure reaches it.
  std::function<void()> undo{};
};

/// A Checkpoint, less its objects: the order of its saves and restores, its counter, and its background save.
class CheckpointCore {
 public:
  /// The right to use the core, for one call.
  class ExclusiveUse {
   public:
    /// Waits for the background save and throws its failure. Throws InvalidArgumentError if the core is in use: by
    /// another thread, or by the call that a callback or signal handler has interrupted.
    ExclusiveUse(CheckpointCore& core, const IoOptions& io);

   private:
    std::unique_ptr<std::atomic<ProcessId>, void (*)(std::atomic<ProcessId>*)> release_;
  };

  /// The memory of the variable that counts saves. Set it before the first call that needs it.
  void set_counter(std::shared_ptr<std::int64_t> counter) { counter_ = std::move(counter); }
  std::int64_t counter() const { return *counter_; }

  /// Told of each save once it has finished, on the thread that wrote it, and of each wait for one. It may be null.
  using Log = std::function<void(const std::string& line)>;
  void set_log(Log log) { log_ = std::move(log); }

  /// As in Checkpoint.
  std::string write(LiveObjects& objects, const std::string& prefix, const CheckpointOptions& options);
  std::string save(LiveObjects& objects, const std::string& prefix, const CheckpointOptions& given);
  std::shared_ptr<Restoration> read(LiveObjects& objects, const std::optional<std::string>& path,
                                    const CheckpointReadOptions& options);
  void wait(const IoOptions& io) { const ExclusiveUse use(*this, io); }

  /// Whether a background save has ended with a failure that is yet to be thrown. It does not wait.
  bool has_failed_save() const { return background_ && background_->has_failed(); }

  /// Waits for the background save, and leaves its failure to be collected.
  void join() const noexcept;

  /// Sets the counter to `count` and writes `path`. A failure sets the counter back.
  void write_counted(const ExclusiveUse& use, LiveObjects& objects, const std::string& path, std::int64_t count,
                     const CheckpointOptions& options, SaveSteps steps);

 private:
  void start(LiveObjects& objects, const std::string& path, const CheckpointOptions& options, const SaveSteps& steps);

  std::shared_ptr<std::int64_t> counter_;
  /// The process in which an ExclusiveUse exists, or 0. A child process has none of its parent's other threads.
  std::atomic<ProcessId> user_ = 0;
  std::shared_ptr<Snapshot> snapshot_ = std::make_shared<Snapshot>();
  std::unique_ptr<BackgroundSave> background_;
  std::string background_path_;
  std::function<void()> undo_background_;
  Log log_;
  std::chrono::steady_clock::time_point call_began_;
  bool warned_of_replicas_ = false;
};

/// One more than `count`. Throws InvalidArgumentError at the end of the range.
std::int64_t next_count(std::int64_t count);

}  // namespace tensorkeep::train
