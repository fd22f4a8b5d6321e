#include "platform/processors.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <map>

#include "support/fixtures.h"

namespace tensorkeep::test {
namespace {

/// The quota of a process that is in `groups`, on a machine with `files` under /sys/fs/cgroup.
std::optional<int> quota_with(const std::string& groups, const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  const auto put = [&](const std::filesystem::path& path, const std::string& contents) {
    std::filesystem::create_directories(path.parent_path());
    set_contents(path, contents);
  };
  put(root / "proc/self/cgroup", groups);
  for (const auto& [name, contents] : files) {
    put(root / ("sys/fs/cgroup/" + name), contents + "\n");
  }
  return processor_quota(root.path());
}

TEST(ProcessorQuota, IsRoundedUpToWholeProcessors) {
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "200000 100000"}}), 2);
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "250000 100000"}}), 3);
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "1000 100000"}}), 1);
}

TEST(ProcessorQuota, IsTheTightestOnTheWayUp) {
  EXPECT_EQ(quota_with("0::/pod/job:1/step\n", {{"pod/cpu.max", "800000 100000"},
                                                {"pod/job:1/cpu.max", "400000 100000"},
                                                {"pod/job:1/step/cpu.max", "max 100000"},
                                                {"other/cpu.max", "100000 100000"}}),
            4);
}

TEST(ProcessorQuota, IsFoundInVersionOneWhereTheContainerSeesItsGroupAsTheTop) {
  EXPECT_EQ(quota_with("5:cpuset:/small\n4:cpu,cpuacct:/docker/1f\n0::/\n", {{"cpu/cpu.cfs_quota_us", "150000"},
                                                                             {"cpu/cpu.cfs_period_us", "50000"},
                                                                             {"cpu/small/cpu.cfs_quota_us", "1"},
                                                                             {"cpu/small/cpu.cfs_period_us", "1"}}),
            3);
}

TEST(ProcessorQuota, IsAbsentWithoutALimit) {
  EXPECT_EQ(quota_with("", {}), std::nullopt);
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(quota_with("0::/\n", {{"cpu.max", "5 0"}}), std::nullopt);
  EXPECT_EQ(quota_with("1:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}),
            std::nullopt);
}

}  // namespace
}  // namespace tensorkeep::test
