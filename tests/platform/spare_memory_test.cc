#include "platform/spare_memory.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <map>

#include "support/fixtures.h"

namespace tensorkeep::test {
namespace {

/// On a machine with 8 KiB available, for a process in `groups`, with `files` under /sys/fs/cgroup.
std::uint64_t spare_with(const std::string& groups, const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  const auto put = [&](const std::filesystem::path& path, const std::string& contents) {
    std::filesystem::create_directories(path.parent_path());
    set_contents(path, contents + "\n");
  };
  put(root / "proc/meminfo", "MemTotal:  64 kB\nMemFree:  2 kB\nMemAvailable:  8 kB");
  put(root / "proc/self/cgroup", groups);
  for (const auto& [name, contents] : files) {
    put(root / ("sys/fs/cgroup/" + name), contents);
  }
  return spare_memory(root.path());
}

TEST(SpareMemory, IsTheMachinesWithoutALimit) {
  EXPECT_EQ(spare_with("0::/", {{"memory.max", "max"}, {"memory.current", "700"}}), 8192);
  EXPECT_EQ(spare_memory(TemporaryFolder().path()), 0);
}

TEST(SpareMemory, IsWhatAContainersLimitLeavesOnceCachedFilesGiveWay) {
  EXPECT_EQ(spare_with("0::/pod/job", {{"pod/memory.max", "1000"},
                                       {"pod/memory.current", "700"},
                                       {"pod/memory.stat", "active_file 5\ninactive_file 200"}}),
            500);
  EXPECT_EQ(spare_with("3:memory:/docker/1f",
                       {{"memory/memory.limit_in_bytes", "1000"}, {"memory/memory.usage_in_bytes", "1200"}}),
            0);
}

}  // namespace
}  // namespace tensorkeep::test
