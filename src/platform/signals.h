#pragma once

#include <functional>

namespace tensorkeep {

/// Runs `action` so that a write past the limit on file sizes, or into a closed pipe, fails with an error where it
/// would have ended the process with a signal. That holds for this thread and for the threads that `action` starts.
void without_write_signals(const std::function<void()>& action);

}  // namespace tensorkeep
