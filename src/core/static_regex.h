#pragma once

#include <re2/re2.h>

#include <atomic>

#include "platform/fork.h"

namespace tensorkeep {

/// A regular expression for a `static constinit` variable. It is compiled on first use and never destroyed.
///
///     static constinit StaticRegex numbered(R"(.*-(\d+))");
///     RE2::FullMatch(name, *numbered, &step);
///
/// An RE2 takes locks of its own while it matches, so `fork` waits until the end of the expression that holds `*`.
class StaticRegex {
 public:
  /// The compiled expression, until the end of the statement.
  class Use {
   public:
    explicit Use(const StaticRegex& regex) : compiled_(regex.compiled()) {}
    operator const RE2&() const { return compiled_; }  // NOLINT(google-explicit-constructor)
    const RE2* operator->() const { return &compiled_; }

   private:
    ForkDelay delay_;
    const RE2& compiled_;
  };

  constexpr explicit StaticRegex(const char* pattern, RE2::CannedOptions options = RE2::DefaultOptions)
      : pattern_(pattern), options_(options) {}

  Use operator*() const { return Use(*this); }
  Use operator->() const { return Use(*this); }

 private:
  const RE2& compiled() const {
    const RE2* regex = compiled_.load(std::memory_order_acquire);
    if (regex == nullptr) {
      auto made = std::make_unique<const RE2>(pattern_, options_);
      if (compiled_.compare_exchange_strong(regex, made.get())) {
        regex = made.release();
      }
    }
    return *regex;
  }

  const char* pattern_;
  RE2::CannedOptions options_;
  mutable std::atomic<const RE2*> compiled_ = nullptr;
};

}  // namespace tensorkeep
