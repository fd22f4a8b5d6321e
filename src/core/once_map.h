#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "platform/fork.h"
#include "platform/process.h"

namespace tensorkeep {

/// Values that are computed on first use and then never change. Any number of threads may use one; those that want the
/// same key wait for the first, and those that want another do not. A forked child does not wait for its parent's
/// threads: it computes their values itself.
template <typename Key, typename Value>
class OnceMap {
 public:
  /// The value for `key`, from `compute()` if there is none yet. If that throws, a later call tries again.
  template <typename Compute>
  const Value& get(const Key& key, const Compute& compute) const {
    std::unique_lock lock(mutex_);
    Slot& slot = slots_[key];
    if (slot.value) {
      return *slot.value;
    }
    if (!slot.queue || slot.queue->process != process_id()) {
      slot.queue = std::make_shared<Queue>();
    }
    const std::shared_ptr<Queue> queue = slot.queue;
    lock.unlock();

    const std::lock_guard turn(queue->mutex);
    if (!slot.value) {
      Value value = compute();
      const std::lock_guard relock(mutex_);
      slot.value.emplace(std::move(value));
    }
    return *slot.value;
  }

 private:
  /// The threads of one process that want one value. Whoever holds the mutex computes it.
  struct Queue {
    ProcessId process = process_id();
    std::mutex mutex;
  };

  struct Slot {
    std::shared_ptr<Queue> queue;
    /// It is set under both mutexes, so either is enough to read it.
    std::optional<Value> value;
  };

  mutable Mutex mutex_;
  mutable std::map<Key, Slot> slots_;
};

}  // namespace tensorkeep
