#include "core/parallel.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "core/integers.h"
#include "core/text.h"
#include "platform/processors.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

thread_local bool inside_task = false;
thread_local Progress* reporting_job = nullptr;

}  // namespace

int thread_count(int requested, int automatic) {
  // Memory bandwidth is used up well before this many, and each thread holds a buffer.
  constexpr int kMostByDefault = 16;
  if (requested < 0) {
    throw InvalidArgumentError(fmt::format("the number of threads cannot be {}", requested));
  }
  if (requested > 0) {
    return requested;
  }
  if (const char* variable = std::getenv("TENSORKEEP_THREADS"); variable != nullptr && *variable != '\0') {
    const std::string_view text = variable;
    requested = parse_integer<int>(text).value_or(0);
    if (requested < 1) {
      throw InvalidArgumentError(fmt::format("TENSORKEEP_THREADS must be a number from 1 up, not {}", quote(text)));
    }
    return requested;
  }
  return automatic > 0 ? automatic : std::min(usable_processors(), kMostByDefault);
}

Progress::Progress(const IoOptions& io, std::uint64_t total)
    : report_(inside_task ? nullptr : io.progress), total_(total), outer_(reporting_job) {
  if (report_) {
    reporting_job = this;
  }
}

Progress::~Progress() {
  if (reporting_job == this) {
    reporting_job = outer_;
  }
}

void Progress::advance(std::uint64_t bytes) {
  if (!report_) {
    return;
  }
  if (cancelled_) {
    std::rethrow_exception(cancellation_);
  }
  const std::uint64_t done = done_.fetch_add(bytes, std::memory_order_relaxed) + bytes;
  if (std::this_thread::get_id() != owner_) {
    return;
  }
  if (const auto now = std::chrono::steady_clock::now(); now >= next_report_) {
    next_report_ = now + kReportInterval;
    try {
      report_(std::min(done, total_), total_);
    } catch (...) {
      cancellation_ = std::current_exception();
      cancelled_ = true;
      throw;
    }
  }
}

void parallel_for(std::size_t count, int threads, const std::function<void(std::size_t, Scratch&)>& task) {
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  std::size_t failed_index = count;

  const std::size_t wanted = inside_task ? 1 : std::min<std::size_t>(count, std::max(threads, 1));
  const auto work = [&] {
    // A lone task leaves the processors free, so it may start threads of its own.
    const bool was_inside = std::exchange(inside_task, inside_task || count > 1);
    Scratch scratch;
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        task(index, scratch);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        if (index < failed_index) {
          failed_index = index;
          failure = std::current_exception();
        }
      }
    }
    inside_task = was_inside;
  };

  {
    // Destroying one of these waits for its thread.
    std::vector<std::future<void>> helpers;
    try {
      while (helpers.size() + 1 < wanted) {
        helpers.push_back(std::async(std::launch::async, work));
      }
    } catch (const std::system_error&) {
      // The process may start no more threads, so those that it has do the work.
    }
    work();
    for (const std::future<void>& helper : helpers) {
      while (reporting_job != nullptr && helper.wait_for(kReportInterval) == std::future_status::timeout) {
        reporting_job->advance(0);
      }
    }
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
}

}  // namespace tensorkeep
