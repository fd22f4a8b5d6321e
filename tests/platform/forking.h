#pragma once

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>

namespace tensorkeep::test {

/// The sanitizers' own allocators take locks that a child may inherit held, so under them a child of a process with
/// busy threads can do nothing but leave.
constexpr bool kChildMayAllocate = TENSORKEEP_SANITIZED == 0;

/// Whether `check` returns true in a forked child, without throwing or hanging.
inline bool holds_in_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    // At `_exit`, TSan would report the parent's threads as leaked.
    [&]() noexcept { syscall(SYS_exit_group, check() ? 0 : 1); }();
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace tensorkeep::test
