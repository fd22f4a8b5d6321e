// The local storage itself: with its system calls made to fail, and with its process killed.

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <random>
#include <set>
#include <thread>

#include "reliability/counts.h"
#include "reliability/scenarios.h"
#include "reliability/system_calls.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep::test {
namespace {

/// Enough for a file to be reserved and to take several reads.
constexpr std::int64_t kLargeRows = 12'000;

/// A temporary folder that holds what a simulated disk does.
class RealSite {
 public:
  RealSite(const DiskImage& image, std::int64_t rows) {
    SimulatedDisk unused;
    const auto count_warning = [this](const std::string&) { ++warnings_; };
    site_ = {folder_.path() + site_on(unused).folder, {local_storage(), 1, nullptr, count_warning}, rows};
    for (const auto& [path, bytes] : image) {
      make_folders(*local_storage(), folder_.path() + folder_of(path), false);
      set_contents(folder_.path() + path, bytes);
    }
  }

  const Site& site() const { return site_; }
  int warnings() const { return warnings_; }

 private:
  TemporaryFolder folder_;
  Site site_;
  int warnings_ = 0;
};

std::vector<Scenario> local_scenarios() {
  std::vector<Scenario> scenarios = all_scenarios();
  std::erase_if(scenarios, [](const Scenario& scenario) { return scenario.disk != DiskKind::kFileSystem; });
  return scenarios;
}

int let_all_pass(const SystemCall& /*call*/) { return kLetPass; }

TEST(SystemCalls, ThatAreAllInterruptedOrCutShortChangeNothing) {
  const std::set<std::string_view> interruptible = {"open", "pread", "pwrite", "fallocate", "fsync", "close", "flock"};
  int interrupted = 0;
  int shortened = 0;
  for (const Scenario& scenario : local_scenarios()) {
    const RealSite real(scenario.start(kLargeRows), kLargeRows);
    bool is_retry = false;
    const SystemCallHook hook([&](const SystemCall& call) {
      if (!std::exchange(is_retry, false) && interruptible.contains(call.name)) {
        is_retry = call.name != "close";
        ++interrupted;
        return EINTR;
      }
      shortened += call.name == "pread" || call.name == "pwrite" ? 1 : 0;
      return kCutShort;
    });
    EXPECT_EQ(fault_of_next_save(real.site(), scenario, scenario.new_version()), "") << scenario.name;
    EXPECT_EQ(real.warnings(), 0) << scenario.name;
  }
  print_counts("{} system calls interrupted, {} reads and writes cut short", interrupted, shortened);
}

/// Saves with call number `failing` made to fail. Returns that call, or nothing if the save has none of that number.
std::optional<SystemCall> try_failing_call(const Scenario& scenario, const RealSite& real, int failing, int error) {
  std::optional<SystemCall> failed;
  int calls = 0;
  const SystemCallHook hook([&](const SystemCall& call) {
    failed = calls == failing ? call : failed;
    return calls++ == failing ? error : kLetPass;
  });
  bool returned = false;
  try {
    scenario.save(real.site(), scenario.new_version());
    returned = true;
  } catch (const IoError& thrown) {
    EXPECT_EQ(thrown.error_number(), error) << thrown.what();
  }
  if (!failed) {
    return std::nullopt;
  }
  SCOPED_TRACE(fmt::format("{}: {}, call {}, fails with {}", scenario.name, failed->name, failing, error));
  if (failed->name == "pwrite" || failed->name == "fsync" || failed->name == "rename" || failed->closes_output) {
    // Only the deletion of a surplus checkpoint gets away with a warning.
    EXPECT_TRUE(!returned || real.warnings() > 0);
  }
  const int lowest = returned ? scenario.new_version() : scenario.old_version();
  EXPECT_EQ(fault_at(real.site(), scenario, lowest, scenario.new_version()), "");
  return failed;
}

TEST(SystemCalls, ThatFailAreReportedAndLeaveTheOldOrTheNewCheckpoint) {
  std::set<std::string_view> kinds;
  int failures = 0;
  for (const Scenario& scenario : local_scenarios()) {
    const std::int64_t rows = scenario.name == "V2 over V2" ? kLargeRows : 2;
    const DiskImage start = scenario.start(rows);
    for (const int error : {EIO, ENOSPC}) {
      for (int call = 0; const auto failed = try_failing_call(scenario, RealSite(start, rows), call, error); ++call) {
        kinds.insert(failed->name);
        ++failures;
      }
    }
  }
  EXPECT_THAT(kinds, testing::UnorderedElementsAre("open", "pread", "pwrite", "fallocate", "fsync", "close", "flock",
                                                   "stat", "fstat", "mkdir", "rename", "link", "remove"));
  print_counts("{} saves with a system call that fails with EIO or ENOSPC", failures);
}

TEST(SystemCalls, ThatAFileSystemLacksAreDoneWithout) {
  const std::map<std::string_view, int> lacking = {{"link", EPERM}, {"flock", ENOLCK}, {"fallocate", EOPNOTSUPP}};
  for (const Scenario& scenario : local_scenarios()) {
    const RealSite real(scenario.start(kLargeRows), kLargeRows);
    const SystemCallHook hook(
        [&](const SystemCall& call) { return lacking.contains(call.name) ? lacking.at(call.name) : kLetPass; });
    EXPECT_EQ(fault_of_next_save(real.site(), scenario, scenario.new_version()), "") << scenario.name;
  }
}

/// Saves one version after another for ever, and writes a byte to `pipe_end` at the start and after each.
[[noreturn]] void save_until_killed(const Scenario& scenario, const Site& site, int version, int pipe_end) noexcept {
  while (write(pipe_end, "+", 1) == 1) {
    scenario.save(site, version++);
  }
  _exit(1);
}

using Duration = std::chrono::duration<double>;

/// Starts a process that saves the scenario's new version and further ones, and kills it after `delay`.
/// Returns the last version whose save returned.
int kill_while_saving(const Scenario& scenario, const Site& site, Duration delay) {
  std::array<int, 2> ends{};
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) {
    throw IoError("cannot start a process", errno);
  }
  if (child == 0) {
    close(ends[0]);
    save_until_killed(scenario, site, scenario.new_version(), ends[1]);
  }
  close(ends[1]);
  const auto hear = [&ends] {
    char byte = 0;
    return read(ends[0], &byte, 1) == 1;
  };
  hear();
  std::this_thread::sleep_for(delay);
  kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << "a save failed by itself";
  int version = scenario.old_version();
  while (hear()) {
    ++version;
  }
  close(ends[0]);
  return version;
}

TEST(Kill, AtRandomMomentsLeavesTheOldOrTheNewCheckpoint) {
  constexpr int kKills = 200;
  constexpr std::int64_t kRows = 2000;
  std::vector<Scenario> scenarios = local_scenarios();
  std::erase_if(scenarios, [](const Scenario& scenario) { return !scenario.overwrites || scenario.earlier.empty(); });
  std::mt19937 random(1);
  // It follows the speed of the disk, so that the kills spread over all of a save and a little beyond.
  Duration longest_delay = std::chrono::milliseconds(5);
  int unfinished = 0;
  int committed = 0;
  for (int round = 0; round < kKills; ++round) {
    const Scenario& scenario = scenarios[round % scenarios.size()];
    const RealSite real(scenario.start(kRows), kRows);
    const Site& site = real.site();
    const int returned = kill_while_saving(scenario, site, longest_delay * std::uniform_real_distribution()(random));
    longest_delay *= returned > scenario.old_version() ? 0.8 : 1.05;
    ASSERT_EQ(fault_at(site, scenario, returned, returned + 1), "") << scenario.name;
    unfinished += leftovers_at(site, scenario).empty() ? 0 : 1;
    committed += scenario.loads[0](site) > returned ? 1 : 0;
    const SystemCallHook skip_syncs(let_all_pass);
    ASSERT_EQ(fault_of_next_save(site, scenario, returned + 2), "") << scenario.name;
  }
  EXPECT_GT(unfinished, 0) << "no kill came in the middle of a save";
  print_counts("{} kills: {} in the middle of a save, {} after its commit but before its return", kKills, unfinished,
               committed);
}

}  // namespace
}  // namespace tensorkeep::test
