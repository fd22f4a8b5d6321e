// Saves and reads of one checkpoint that overlap in time.

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <set>
#include <thread>
#include <utility>

#include "engine/read/file_table.h"
#include "reliability/counts.h"
#include "reliability/power_cuts.h"
#include "reliability/training_run.h"
#include "storage/paths.h"
#include "tensorkeep/repair.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep::test {
namespace {

/// Runs `first` once for each of its steps, on a fresh disk, with all of `second` run just before that step. Then calls
/// `check`. Returns the number of steps.
int interleave(const DiskImage& start, DiskKind kind, const std::function<void(const Site&)>& first,
               const std::function<void(const Site&)>& second, const std::function<void(const Site&)>& check) {
  for (int chosen = 0;; ++chosen) {
    SCOPED_TRACE(fmt::format("before step {}", chosen));
    SimulatedDisk disk(start, kind);
    const Site site = site_on(disk);
    int steps = 0;
    disk.before_step = [&](const DiskStep&) {
      if (steps++ == chosen) {
        second(site);
      }
    };
    first(site);
    disk.before_step = nullptr;
    if (steps <= chosen) {
      return chosen;
    }
    check(site);
  }
}

void check_nothing(const Site& /*site*/) {}

/// Returns false if the save was refused for a reason that the promise allows.
bool save_unless_refused(const Scenario& scenario, const Site& site, int version) {
  try {
    scenario.save(site, version);
    return true;
  } catch (const IoError& error) {
    EXPECT_EQ(error.error_number(), EBUSY) << error.what();
  } catch (const UnsupportedError& error) {
    EXPECT_FALSE(scenario.overwrites) << error.what();
  }
  return false;
}

/// Saves until retention has deleted what was there, if nothing replaces it.
void replace_checkpoint(const Scenario& scenario, const Site& site, int version) {
  if (!scenario.overwrites) {
    train::remove_checkpoint(join_path(site.folder, scenario.checkpoint), {.io = site.io});
  }
  scenario.save(site, version);
  if (scenario.checkpoint.empty()) {
    scenario.save(site, version + 1);
  }
}

TEST(TwoWriters, NeverMixWhereverOneInterruptsTheOther) {
  int orders = 0;
  for (const Scenario& scenario : writer_scenarios()) {
    SCOPED_TRACE(scenario.name);
    int last_saved = 0;
    const auto writer_of = [&](int version) {
      return [&, version](const Site& site) {
        last_saved = save_unless_refused(scenario, site, version) ? version : last_saved;
      };
    };
    orders += interleave(scenario.start(), scenario.disk, writer_of(7), writer_of(8), [&](const Site& site) {
      EXPECT_EQ(fault_at(site, scenario, last_saved, last_saved), "");
      EXPECT_THAT(leftovers_at(site, scenario), testing::IsEmpty());
    });
  }
  print_counts("a second writer at each of {} steps", orders);
}

TEST(AReader, ThatStartsAtAnyStepOfASaveFindsTheOldOrTheNewCheckpoint) {
  int orders = 0;
  for (const Scenario& scenario : all_scenarios()) {
    SCOPED_TRACE(scenario.name);
    const auto save = [&](const Site& site) { scenario.save(site, scenario.new_version()); };
    const auto load = [&](const Site& site) {
      EXPECT_EQ(fault_at(site, scenario, scenario.old_version(), scenario.new_version()), "");
    };
    orders += interleave(scenario.start(), scenario.disk, save, load, check_nothing);
  }
  print_counts("a reader at each of {} steps of a save", orders);
}

TEST(AReader, WhoseCheckpointIsReplacedAtAnyStepGetsOneVersionOrIsToldSo) {
  int orders = 0;
  for (const Scenario& scenario : all_scenarios()) {
    SCOPED_TRACE(scenario.name);
    const int version = scenario.new_version();
    const DiskImage saved = moments_of_save(scenario, DiskState(scenario.start()), version).back().image();
    const auto read = [&](const Site& site) {
      try {
        // If the newest in a state file is deleted just after that was read, an older one stands in, with a warning.
        bool warned = false;
        IoOptions io = site.io;
        io.warn = [&](const std::string&) { warned = true; };
        const int found = version_in(Reader::open(join_path(site.folder, scenario.checkpoint), {.io = io}));
        EXPECT_TRUE(found >= version || warned) << found;
      } catch (const std::exception& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("was replaced"));
      }
    };
    const auto replace = [&](const Site& site) { replace_checkpoint(scenario, site, version + 1); };
    orders += interleave(saved, scenario.disk, read, replace, check_nothing);
  }
  print_counts("a replacement at each of {} steps of a reader", orders);
}

TEST(AReader, KeepsItsCheckpointThroughOverwriteAndRetention) {
  for (const Scenario& scenario : all_scenarios()) {
    if (scenario.disk == DiskKind::kObjectStore) {
      continue;
    }
    const TemporaryFolder folder;
    const Site site{folder.path(), {.storage = local_storage()}};
    // A first save may be kept as the best.
    scenario.save(site, 1);
    replace_checkpoint(scenario, site, 2);
    const Reader reader = Reader::open(folder / scenario.checkpoint);
    const int version = version_in(Reader::open(reader.path()));
    EXPECT_FALSE(reader.replaced()) << scenario.name;
    replace_checkpoint(scenario, site, 4);
    EXPECT_TRUE(reader.replaced()) << scenario.name;
    EXPECT_EQ(version_in(reader), version) << scenario.name;
  }
}

// With more shards than it keeps open it cannot keep them all, and unchecked reads have no checksum to tell it so.
TEST(AReader, OfVeryManyShardsNeverReturnsValuesOfALaterSave) {
  constexpr int kShards = 66;
  rlimit limit{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
  const std::unique_ptr<rlimit, void (*)(rlimit*)> restore(&limit, [](rlimit* old) { setrlimit(RLIMIT_NOFILE, old); });
  const rlimit lowered{kShards, limit.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &lowered), 0);
  for (const Format format : {Format::kV1, Format::kV2, Format::kSafetensors}) {
    SimulatedDisk disk;
    const auto save = [&](float value) {
      Tensors tensors;
      for (int shard = 0; shard < kShards; ++shard) {
        tensors.emplace(std::to_string(shard), tensor_of<float>({value, value}, {2}));
      }
      return write_all("/model", tensors, {.io = disk.io(), .format = format, .shards = kShards});
    };
    const Reader reader = Reader::open(save(1), {.io = disk.io(), .verify_partial_reads = false});
    train::remove_checkpoint(reader.path(), {.io = disk.io()});
    save(2);
    for (const TensorInfo& info : reader.tensors()) {
      try {
        EXPECT_EQ(reader.read(info.name, {{0, 1}}).values<float>()[0], 1) << format_name(format);
      } catch (const NotFoundError& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("was replaced"));
      }
    }
  }
}

/// A disk whose next listing is one that was made some time ago.
struct DiskWithOldListing : SimulatedDisk {
  std::vector<std::string> list(const std::string& folder) override {
    return old_listing ? *std::exchange(old_listing, std::nullopt) : SimulatedDisk::list(folder);
  }
  std::optional<std::vector<std::string>> old_listing;
};

TEST(Tidy, FindsNothingToChangeInARunningJobHoweverOldItsListingIs) {
  DiskWithOldListing disk;
  const Site site = site_on(disk);
  TrainingRun run(site, {.max_to_keep = 1});
  run.save(1);
  std::set<std::vector<std::string>> listings;
  bool is_tidying = false;
  disk.before_step = [&](const DiskStep& step) {
    if (std::exchange(is_tidying, true)) {
      return;
    }
    const std::vector<std::string> now = disk.list(site.folder);
    listings.insert(now);
    for (const std::vector<std::string>& old : listings) {
      // A long listing may miss any file that comes or goes while it is made.
      std::vector<std::string> torn;
      std::ranges::set_intersection(old, now, std::back_inserter(torn));
      for (const std::vector<std::string>& listing : {old, torn}) {
        disk.old_listing = listing;
        for (const TidyStep& found : tidy(site.folder, {.io = site.io, .older_than_minutes = 0})) {
          EXPECT_EQ(tidy_action_name(found.action), "keep")
              << fmt::format("{}: {}, before {} {}, having listed {}", found.path, found.reason, step.action, step.path,
                             fmt::join(listing, " "));
        }
      }
    }
    is_tidying = false;
  };
  run.save(2);
  run.save(3);
  disk.before_step = nullptr;
  EXPECT_GT(listings.size(), 20);
}

TEST(ConcurrentWritersAndReaders, OnTheRealDiskOnlyEverSeeWholeCheckpoints) {
  constexpr int kSavesEach = 10;
  for (const Scenario& scenario : writer_scenarios()) {
    if (!scenario.overwrites || scenario.earlier.empty() || scenario.disk != DiskKind::kFileSystem) {
      continue;
    }
    const TemporaryFolder folder;
    const Site site{folder.path(), {.storage = local_storage(), .threads = 2}};
    scenario.earlier[0](site, 1);
    std::atomic<int> writing = 2;
    const auto write = [&](int version) {
      for (int saves = 0; saves < kSavesEach && !testing::Test::HasFailure(); std::this_thread::yield()) {
        saves += save_unless_refused(scenario, site, version) ? 1 : 0;
      }
      --writing;
    };
    const std::jthread one(write, 2);
    const std::jthread other(write, 3);
    while (writing > 0) {
      ASSERT_THAT(fault_at(site, scenario, 1, 3), testing::AnyOf("", testing::HasSubstr("was replaced")))
          << scenario.name;
    }
  }
}

}  // namespace
}  // namespace tensorkeep::test
