#include "platform/spare_memory.h"

#include <algorithm>
#include <fstream>
#include <optional>

#include "platform/control_groups.h"

namespace tensorkeep {
namespace {

/// The number that follows the word `name` in a file, or with no name the number that the file starts with.
std::optional<std::uint64_t> number_in_file(const std::string& path, const std::string& name = "") {
  std::ifstream file(path);
  for (std::string word; word != name && file >> word;) {
  }
  std::uint64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

}  // namespace

std::uint64_t spare_memory(const std::string& root) {
  std::uint64_t spare = number_in_file(root + "/proc/meminfo", "MemAvailable:").value_or(0) << 10U;
  for (const auto& [folder, is_version_2] : control_groups("memory", root)) {
    if (const auto limit = number_in_file(folder + (is_version_2 ? "/memory.max" : "/memory.limit_in_bytes"))) {
      const std::uint64_t charged =
          number_in_file(folder + (is_version_2 ? "/memory.current" : "/memory.usage_in_bytes")).value_or(0);
      // Cached files count against the limit, but give way.
      const std::uint64_t cached =
          number_in_file(folder + "/memory.stat", is_version_2 ? "inactive_file" : "total_inactive_file").value_or(0);
      spare = std::min(spare, *limit - std::min(*limit, charged - std::min(charged, cached)));
    }
  }
  return spare;
}

}  // namespace tensorkeep
