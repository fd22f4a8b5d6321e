#include "objects/background_save.h"

#include <fmt/core.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/error.h"

namespace tensorkeep::train {

struct BackgroundSave::Job {
  pid_t process = getpid();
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
  std::mutex mutex;
  /// Those that run, and those that wait to be collected.
  std::set<std::shared_ptr<SaveJob>> jobs;
  /// Where a process's last save failed with nobody to tell.
  std::set<std::pair<pid_t, std::string>> failed_folders;
};

/// Never destroyed, since a save may outlast the static objects.
SaveRegistry& save_registry() {
  static SaveRegistry* const registry = [] {
    static auto* made = new SaveRegistry;
    const auto unlock = [] { made->mutex.unlock(); };
    pthread_atfork([] { made->mutex.lock(); }, unlock, unlock);
    return made;
  }();
  return *registry;
}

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
  if (job.process != getpid() || &job == job_of_this_thread) {
    return;
  }
  while (job.ended.wait_for(kWaitSlice) != std::future_status::ready) {
    if (io.progress) {
      io.progress(0, 0);
    }
  }
}

std::vector<std::shared_ptr<SaveJob>> open_jobs() {
  const std::unique_lock lock = lock_shared_state();
  return {save_registry().jobs.begin(), save_registry().jobs.end()};
}

void finish_saves_at_exit() {
  if (drain_background_saves({})) {
    // A scheduler must not take a run that lost its last checkpoint for a success, and exit has no other way to say so.
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }
}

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

std::unique_lock<std::mutex> lock_shared_state() { return std::unique_lock(save_registry().mutex); }

BackgroundSave::BackgroundSave(const std::string& path, std::string folder, std::function<void()> work)
    : job_(std::make_shared<Job>()) {
  job_->folder = std::move(folder);
  [[maybe_unused]] static const int registered = std::atexit(finish_saves_at_exit);
  // The thread cannot finish, nor the process fork, before the job is on the list.
  const std::unique_lock lock = lock_shared_state();
  std::thread([job = job_, path, work = std::move(work)]() mutable { run_job(job, path, work); }).detach();
  save_registry().jobs.insert(job_);
}

BackgroundSave::~BackgroundSave() {
  if (job_->process == getpid()) {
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

std::exception_ptr BackgroundSave::collect() {
  if (job_->process != getpid()) {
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

bool drain_background_saves(const IoOptions& io) {
  for (const std::shared_ptr<SaveJob>& job : open_jobs()) {
    wait_for_job(*job, io);
  }
  const std::unique_lock lock = lock_shared_state();
  for (const std::shared_ptr<SaveJob>& job : save_registry().jobs) {
    if (job->process == getpid()) {
      complain_about(*job);
    }
  }
  return std::ranges::any_of(save_registry().failed_folders,
                             [](const auto& failed) { return failed.first == getpid(); });
}

void note_successful_save(const std::string& folder) {
  const std::unique_lock lock = lock_shared_state();
  save_registry().failed_folders.erase({getpid(), folder});
}

}  // namespace tensorkeep::train
