#include "platform/processors.h"

#include <sched.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <thread>

#include "platform/control_groups.h"
#include "platform/fork.h"

namespace tensorkeep {
namespace {

std::string first_line_of(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

/// Version 2 has the quota and its period in one file, and version 1 in two. No quota is "max" in one, -1 in the other.
std::optional<int> quota_of_group(const std::string& folder, bool is_version_2) {
  std::istringstream numbers(is_version_2 ? first_line_of(folder + "/cpu.max")
                                          : first_line_of(folder + "/cpu.cfs_quota_us") + ' ' +
                                                first_line_of(folder + "/cpu.cfs_period_us"));
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(numbers >> quota >> period) || quota <= 0 || period <= 0) {
    return std::nullopt;
  }
  return static_cast<int>(std::min<std::int64_t>((quota - 1) / period + 1, INT_MAX));
}

int allowed_processors() {
#if defined(__linux__)
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    return CPU_COUNT(&allowed);
  }
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

std::optional<int> processor_quota(const std::string& root) {
  std::optional<int> tightest;
  for (const auto& [folder, is_version_2] : control_groups("cpu", root)) {
    if (const std::optional<int> quota = quota_of_group(folder, is_version_2)) {
      tightest = std::min(*quota, tightest.value_or(INT_MAX));
    }
  }
  return tightest;
}

int usable_processors() {
  return std::clamp(allowed_processors(), 1, process_wide([] { return processor_quota().value_or(INT_MAX); }));
}

}  // namespace tensorkeep
