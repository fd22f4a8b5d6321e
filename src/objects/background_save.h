#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "platform/fork.h"
#include "tensorkeep/options.h"

namespace tensorkeep::train {

/// A lock for the little that background saves share with their callers. The rules of Mutex apply.
std::unique_lock<Mutex> lock_shared_state();

/// How often a long wait lets IoOptions::progress cancel it.
constexpr std::chrono::milliseconds kWaitSlice{50};

/// One save on a thread of its own. In a child process it is as if there were none: the parent finishes it.
///
/// A failure that nobody collects is printed, and makes the process exit with status 1 unless a later save to the same
/// folder succeeds. Exit waits for all saves.
class BackgroundSave {
 public:
  /// `folder` is that of `path`, as Storage::canonical spells it. `work` must own all that it uses. It is destroyed
  /// before the save counts as finished.
  BackgroundSave(const std::string& path, std::string folder, std::function<void()> work);

  /// Leaves the save running.
  ~BackgroundSave();
  BackgroundSave(const BackgroundSave&) = delete;
  BackgroundSave& operator=(const BackgroundSave&) = delete;

  /// Waits for the end. `io.progress` may throw to give up waiting. Throws InvalidArgumentError on the save's own
  /// thread.
  void join(const IoOptions& io) const;

  /// Waits for the end, unless called on the save's own thread.
  void join() const noexcept;

  /// Whether it has ended with a failure that is not yet collected.
  bool has_failed() const;

  /// After `join`: the failure, or null, which the caller is now to report.
  std::exception_ptr collect();

  struct Job;

 private:
  std::shared_ptr<Job> job_;
};

/// Waits for this process's background saves to the folder that `path` is or lies in, except one that is the caller.
/// Failures stay to be collected.
void join_background_saves(const std::string& path, const IoOptions& io);

/// For the way out of a process: waits for every background save, and prints the failures that nobody has collected.
/// Returns whether one of those is to decide the exit status.
bool drain_background_saves(const IoOptions& io);

/// Ends all waits for background saves, now and later. It is for a process on its way out that has stopped threads for
/// good, since a save may depend on one of them.
void stop_waiting_for_background_saves();

/// Says that a save to `folder` has succeeded, so that an earlier failure there no longer decides the exit status.
void note_successful_save(const std::string& folder);

}  // namespace tensorkeep::train
