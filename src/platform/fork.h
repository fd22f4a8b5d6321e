#pragma once

#include <atomic>
#include <memory>
#include <mutex>

/// What makes `fork` and `exit` safe at any moment.
///
/// A child has only the thread that forked. Any lock that another thread held stays held for ever, and what it guarded
/// may be half changed. The compiler's hidden lock around the first use of a function's `static` is one of those. At
/// exit, the same statics are destroyed while other threads still use them. So:
///
/// - State that outlives a call is guarded by a Mutex. A std::mutex will do among the threads of a single call, since
///   no child can reach it.
/// - Slow work that others wait for goes through a OnceMap, which a child starts afresh.
/// - A `static` is `constexpr` or `constinit` and has no destructor. Anything else comes from process_wide, and a
///   regular expression is a StaticRegex.
namespace tensorkeep {

/// While one exists, `fork` in any other thread waits. They nest.
///
/// The forking thread may hold locks of its own, such as Python's, so keep it brief: call no Storage and no callback
/// under it, destroy nothing that might, and wait for no other thread.
class ForkDelay {
 public:
  ForkDelay() { begin(); }
  ~ForkDelay() { end(); }
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;

 private:
  friend class Mutex;
  static void begin();
  static void end();
};

/// A mutex that no child inherits held. Holding it is a ForkDelay, with the same rules.
class Mutex {
 public:
  void lock() {
    ForkDelay::begin();
    mutex_.lock();
  }

  void unlock() {
    mutex_.unlock();
    ForkDelay::end();
  }

 private:
  std::mutex mutex_;
};

/// The one result of the lambda `make` for the whole process. It is made on first use, without a lock, and is never
/// destroyed. Threads that race may each run `make`, but all get the same result.
template <typename Make>
auto& process_wide(const Make& make) {
  using Value = decltype(make());
  static constinit std::atomic<Value*> shared = nullptr;
  Value* value = shared.load(std::memory_order_acquire);
  if (value == nullptr) {
    std::unique_ptr<Value> made(new Value(make()));  // NOLINT(modernize-make-unique): the value may be immovable.
    if (shared.compare_exchange_strong(value, made.get())) {
      value = made.release();
    }
  }
  return *value;
}

}  // namespace tensorkeep
