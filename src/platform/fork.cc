#include "platform/fork.h"

#include <pthread.h>

#include <chrono>
#include <thread>

namespace tensorkeep {
namespace {

/// A thread first counts itself in and then looks for a fork, and a fork first announces itself and then looks at the
/// count, so at least one of them sees the other. The fork has the right of way.
constinit std::atomic<int> threads_delaying_fork = 0;
constinit std::atomic<bool> fork_is_announced = false;
constinit thread_local int nested_fork_delays = 0;

/// Polling leaves no list of waiters for a child to inherit.
void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

void before_fork() {
  while (fork_is_announced.exchange(true)) {
    pause_briefly();
  }
  while (threads_delaying_fork > 0) {
    pause_briefly();
  }
}

void after_fork_in_parent() { fork_is_announced = false; }

void after_fork_in_child() {
  // A thread that was about to give way may still have been counted.
  threads_delaying_fork = 0;
  fork_is_announced = false;
}

[[gnu::constructor]] void install_fork_handlers() {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

}  // namespace

void ForkDelay::begin() {
  if (nested_fork_delays++ > 0) {
    return;
  }
  for (++threads_delaying_fork; fork_is_announced; ++threads_delaying_fork) {
    --threads_delaying_fork;
    while (fork_is_announced) {
      pause_briefly();
    }
  }
}

void ForkDelay::end() {
  if (--nested_fork_delays == 0) {
    --threads_delaying_fork;
  }
}

}  // namespace tensorkeep
