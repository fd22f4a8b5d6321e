#include "platform/signals.h"

#include <pthread.h>
#include <signal.h>

namespace tensorkeep {
namespace {

/// Blocks one signal in this thread, and discards it if it has come by the end, unless it was blocked already.
class DiscardedSignal {
 public:
  explicit DiscardedSignal(int number) : number_(number) {
    sigemptyset(&signal_);
    sigaddset(&signal_, number);
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &signal_, &before);
    was_blocked_ = sigismember(&before, number) == 1;
  }

  ~DiscardedSignal() {
    if (was_blocked_) {
      return;
    }
    sigset_t pending;
    if (int taken = 0; sigpending(&pending) == 0 && sigismember(&pending, number_) == 1) {
      sigwait(&signal_, &taken);
    }
    pthread_sigmask(SIG_UNBLOCK, &signal_, nullptr);
  }

  DiscardedSignal(const DiscardedSignal&) = delete;
  DiscardedSignal& operator=(const DiscardedSignal&) = delete;

 private:
  int number_;
  sigset_t signal_{};
  bool was_blocked_ = false;
};

}  // namespace

void without_write_signals(const std::function<void()>& action) {
  const DiscardedSignal too_large(SIGXFSZ);
  const DiscardedSignal closed_pipe(SIGPIPE);
  action();
}

}  // namespace tensorkeep
