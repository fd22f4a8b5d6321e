#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "tensorkeep/error.h"
#include "tensorkeep/options.h"

namespace tensorkeep {

/// Throws an exception of the same type as `error` that says `message` instead.
[[noreturn]] void rethrow_as(const Error& error, std::string_view message);

/// Runs `action`, and puts `describe()` and a colon before the message of any Error that it throws. The lower layers
/// know causes but not files or tensors; this is how the layer that does adds them.
template <typename Describe, typename Action>
decltype(auto) with_context(const Describe& describe, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    rethrow_as(error, std::string(describe()) + ": " + error.what());
  }
}

/// Passes `message`, made safe to print, to the caller's handler or to standard error.
void warn(const IoOptions& io, std::string_view message);

}  // namespace tensorkeep
