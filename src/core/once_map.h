#pragma once

#include <map>
#include <mutex>
#include <optional>

namespace tensorkeep {

/// Values that are computed on first use and then never change. Any number of threads may use one; those that want the
/// same key wait for the first, and those that want another do not.
template <typename Key, typename Value>
class OnceMap {
 public:
  /// The value for `key`, from `compute()` if there is none yet. If that throws, a later call tries again.
  template <typename Compute>
  const Value& get(const Key& key, const Compute& compute) const {
    Slot& slot = slot_for(key);
    const std::lock_guard lock(slot.mutex);
    if (!slot.value) {
      slot.value.emplace(compute());
    }
    return *slot.value;
  }

 private:
  struct Slot {
    std::mutex mutex;
    std::optional<Value> value;
  };

  Slot& slot_for(const Key& key) const {
    const std::lock_guard lock(mutex_);
    return slots_[key];
  }

  mutable std::mutex mutex_;
  mutable std::map<Key, Slot> slots_;
};

}  // namespace tensorkeep
