#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <thread>

#include "core/memory.h"
#include "tensorkeep/options.h"

namespace tensorkeep {

/// How often a long job or wait tells IoOptions::progress, which may cancel it.
constexpr std::chrono::milliseconds kReportInterval{50};

/// The number of threads that IoOptions::threads stands for. `automatic`, unless 0, replaces the processor count.
int thread_count(int requested, int automatic = 0);

/// Counts the bytes of one job, from any thread, and tells IoOptions::progress on the thread that made it.
/// A job that runs inside a task of another one stays silent: the outer job speaks for it.
class Progress {
 public:
  Progress(const IoOptions& io, std::uint64_t total);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// May throw whatever the caller's handler does. Once it has, it throws the same on every thread.
  void advance(std::uint64_t bytes);

 private:
  std::function<void(std::uint64_t, std::uint64_t)> report_;
  std::uint64_t total_;
  std::atomic<std::uint64_t> done_ = 0;
  std::thread::id owner_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point next_report_;
  /// The job that was reporting on this thread before.
  Progress* outer_;
  std::exception_ptr cancellation_;
  std::atomic<bool> cancelled_ = false;
};

/// Runs `task(index, scratch)` for each index below `count`, started in rising order, on up to `threads` threads of
/// which the caller's is one. `scratch` belongs to the running thread. After a throw no more tasks start, and the
/// exception of the lowest index is rethrown once the running ones have ended. Inside another parallel_for's task it
/// adds no threads.
///
/// While the caller only waits for the others, it keeps its Progress reporting, so that it can still cancel them.
/// The threads live for this call only, so there is no pool for `fork` to break.
void parallel_for(std::size_t count, int threads, const std::function<void(std::size_t, Scratch&)>& task);

}  // namespace tensorkeep
