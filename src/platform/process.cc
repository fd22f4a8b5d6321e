#include "platform/process.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>
#if defined(__linux__)
#include <sys/syscall.h>
#endif

#include <algorithm>

namespace tensorkeep {

ProcessId process_id() { return getpid(); }

bool is_first_thread() {
#if defined(__APPLE__)
  return pthread_main_np() != 0;
#else
  return syscall(SYS_gettid) == getpid();
#endif
}

std::size_t descriptor_budget() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlim_t spare = std::clamp<rlim_t>(limit.rlim_cur / 4, 16, 1024);
  return limit.rlim_cur - std::min(spare, limit.rlim_cur);
}

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

}  // namespace tensorkeep
