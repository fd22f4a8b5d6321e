#include "objects/background_save.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "platform/process.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/error.h"

namespace tensorkeep::train {

struct BackgroundSave::Job {
  ProcessId process = process_id();
  std::string folder;
  std::promise<void> end;
  std::shared_future<void> ended = end.get_future();
  /// The rest is under lock_shared_state.
  std::exception_ptr failure;
  /// About the failure, until it is printed or collected.
  std::string complaint;
  bool finished = false;
  bool abandoned = false;
};

namespace {

using SaveJob = BackgroundSave::Job;

thread_local const SaveJob* job_of_this_thread = nullptr;

struct SaveRegistry {
  Mutex mutex;
  /// Those that run, and those that wait to be collected.
  std::set<std::shared_ptr<SaveJob>> jobs;
  /// Where a process's last save failed with nobody to tell.
  std::set<std::pair<ProcessId, std::string>> failed_folders;
  /// Whether finish_saves_at_exit is registered and has yet to run.
  bool exit_will_wait = false;
};

SaveRegistry& save_registry() {
  return process_wide([] { return SaveRegistry(); });
}

constinit std::atomic<bool> saves_may_never_end = false;

/// Call it under the lock.
void complain_about(SaveJob& job) {
  if (!job.complaint.empty()) {
    std::fputs(std::exchange(job.complaint, "").c_str(), stderr);
    save_registry().failed_folders.emplace(job.process, job.folder);
  }
}

/// Call it under the lock, whenever `finished` or `abandoned` has been set.
void retire_if_orphaned(const std::shared_ptr<SaveJob>& job) {
  if (job->finished && job->abandoned) {
    complain_about(*job);
    save_registry().jobs.erase(job);
  }
}

void wait_for_job(const SaveJob& job, const IoOptions& io) {
  if (job.process != process_id() || &job == job_of_this_thread) {
    return;
  }
  while (job.ended.wait_for(kWaitSlice) != std::future_status::ready && !saves_may_never_end) {
    if (io.progress) {
      io.progress(0, 0);
    }
  }
}

std::vector<std::shared_ptr<SaveJob>> open_jobs() {
  const std::unique_lock lock = lock_shared_state();
  return {save_registry().jobs.begin(), save_registry().jobs.end()};
}

void wait_for_all_jobs(const IoOptions& io) {
  for (const std::shared_ptr<SaveJob>& job : open_jobs()) {
    wait_for_job(*job, io);
  }
}

void finish_saves_at_exit() {
  {
    // A later exit handler or destructor may start one more save, which then registers this function again.
    const std::unique_lock lock = lock_shared_state();
    save_registry().exit_will_wait = false;
  }
  if (drain_background_saves({})) {
    // A scheduler must not take a run that lost its last checkpoint for a success, and exit has no other way to say so.
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }
}

/// Exit handlers and the destructors of statics run in one sequence, the latest first. So finish_saves_at_exit comes
/// too late for a static that was made after the first save began, perhaps by a write callback. The thread-local
/// objects of the thread that exits are destroyed before that whole sequence.
struct FirstThreadEnd {
  ~FirstThreadEnd() { wait_for_all_jobs({}); }
};

void wait_at_end_of_first_thread() {
  if (is_first_thread()) {
    thread_local const FirstThreadEnd end;
  }
}

/// Saves may all start on other threads.
[[gnu::constructor]] void wait_at_end_of_main() { wait_at_end_of_first_thread(); }

void run_job(const std::shared_ptr<SaveJob>& job, const std::string& path, std::function<void()>& work) {
  job_of_this_thread = job.get();
  std::exception_ptr failure;
  std::string cause;
  try {
    work();
  } catch (const std::exception& error) {
    failure = std::current_exception();
    cause = error.what();
  } catch (...) {
    failure = std::current_exception();
    cause = "a callback threw";
  }
  work = nullptr;
  {
    const std::unique_lock lock = lock_shared_state();
    if (failure) {
      const Error safe(fmt::format("tensorkeep: error: the background save of {} failed: {}\n", path, cause));
      job->complaint = safe.what();
    }
    if (!job->abandoned) {
      job->failure = std::exchange(failure, nullptr);
    }
  }
  // An exception may belong to an interpreter, so it must go unlocked, and while exit still waits for this thread.
  failure = nullptr;
  {
    const std::unique_lock lock = lock_shared_state();
    job->finished = true;
    retire_if_orphaned(job);
  }
  job->end.set_value();
}

}  // namespace

std::unique_lock<Mutex> lock_shared_state() { return std::unique_lock(save_registry().mutex); }

BackgroundSave::BackgroundSave(const std::string& path, std::string folder, std::function<void()> work)
    : job_(std::make_shared<Job>()) {
  job_->folder = std::move(folder);
  wait_at_end_of_first_thread();
  // The thread cannot finish, nor the process fork, before the job is on the list.
  const std::unique_lock lock = lock_shared_state();
  if (!std::exchange(save_registry().exit_will_wait, true)) {
    std::atexit(finish_saves_at_exit);
  }
  std::thread([job = job_, path, work = std::move(work)]() mutable { run_job(job, path, work); }).detach();
  save_registry().jobs.insert(job_);
}

BackgroundSave::~BackgroundSave() {
  if (job_->process == process_id()) {
    // Declared first, so that it is destroyed here and after the lock is released.
    std::exception_ptr failure;
    const std::unique_lock lock = lock_shared_state();
    failure = std::exchange(job_->failure, nullptr);
    job_->abandoned = true;
    retire_if_orphaned(job_);
  }
}

void BackgroundSave::join(const IoOptions& io) const {
  if (job_.get() == job_of_this_thread) {
    throw InvalidArgumentError("a write callback cannot wait for the save that runs it");
  }
  wait_for_job(*job_, io);
}

void BackgroundSave::join() const noexcept { wait_for_job(*job_, {}); }

bool BackgroundSave::has_failed() const {
  const std::unique_lock lock = lock_shared_state();
  return job_->process == process_id() && job_->failure;
}

std::exception_ptr BackgroundSave::collect() {
  if (job_->process != process_id()) {
    return nullptr;
  }
  const std::unique_lock lock = lock_shared_state();
  job_->complaint.clear();
  return std::exchange(job_->failure, nullptr);
}

void join_background_saves(const std::string& path, const IoOptions& io) {
  const std::vector<std::shared_ptr<SaveJob>> jobs = open_jobs();
  if (jobs.empty()) {
    return;
  }
  const std::shared_ptr<Storage> storage = storage_for(path, io);
  const std::set<std::string> folders = {storage->canonical(path), storage->canonical(folder_of(path))};
  for (const std::shared_ptr<SaveJob>& job : jobs) {
    if (folders.contains(job->folder)) {
      wait_for_job(*job, io);
    }
  }
}

void stop_waiting_for_background_saves() { saves_may_never_end = true; }

bool drain_background_saves(const IoOptions& io) {
  wait_for_all_jobs(io);
  const std::unique_lock lock = lock_shared_state();
  for (const std::shared_ptr<SaveJob>& job : save_registry().jobs) {
    if (job->process == process_id()) {
      complain_about(*job);
    }
  }
  return std::ranges::any_of(save_registry().failed_folders,
                             [](const auto& failed) { return failed.first == process_id(); });
}

void note_successful_save(const std::string& folder) {
  const std::unique_lock lock = lock_shared_state();
  save_registry().failed_folders.erase({process_id(), folder});
}

}  // namespace tensorkeep::train
