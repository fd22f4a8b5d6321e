// What only incremental saves promise. Their scenarios are in the suites of power cuts, kills and errors too.

#include <gmock/gmock.h>

#include <algorithm>

#include "formats/file_names.h"
#include "reliability/power_cuts.h"
#include "reliability/training_run.h"
#include "storage/paths.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep::test {
namespace {

TEST(IncrementalScenarios, AllReuseAFile) {
  int count = 0;
  for (const std::vector<Scenario>& scenarios : {writer_scenarios(), training_scenarios()}) {
    for (const Scenario& scenario : scenarios) {
      SimulatedDisk disk(scenario.start(), scenario.disk);
      bool has_shared = false;
      disk.after_step = [&](const DiskStep& step) { has_shared |= step.action == "sync" || step.action == "copy"; };
      scenario.save(site_on(disk), scenario.new_version());
      EXPECT_EQ(has_shared, scenario.name.starts_with("incremental")) << scenario.name;
      EXPECT_THAT(disk.warnings(), testing::IsEmpty()) << scenario.name;
      count += has_shared ? 1 : 0;
    }
  }
  EXPECT_GT(count, 0);
}

Tensors with_frozen(int version) {
  Tensors tensors = tensors_of_version(version);
  tensors.emplace("frozen", frozen_tensor());
  return tensors;
}

TEST(IncrementalSave, SurvivesAPowerCutThoughItsBaseWasNeverSynced) {
  SimulatedDisk disk;
  write_all("/base", with_frozen(1), {.io = disk.io(), .durable = false});
  write_all("/model", with_frozen(2), {.io = disk.io(), .base = "/base"});
  ASSERT_EQ(disk.stored_at(data_path("/model", 0, 2)), disk.stored_at(data_path("/base", 0, 1)));
  for (const DiskImage& image : disk.state().images_after_power_cut()) {
    SimulatedDisk rebooted(image);
    EXPECT_EQ(read_all("/model", {.io = rebooted.io()}), with_frozen(2)) << listing_of(image);
  }
}

TEST(IncrementalSave, IsRightWhereverItsBaseIsReplacedOrRemoved) {
  for (const DiskKind kind : {DiskKind::kFileSystem, DiskKind::kObjectStore}) {
    for (const bool is_removed : {false, true}) {
      for (int chosen = 0, steps = 1; steps > chosen; ++chosen) {
        SimulatedDisk disk(DiskState(), kind);
        const WriteOptions on_base{.io = disk.io(), .base = "/base", .incremental = true};
        // After two saves its file has been checked, and is trusted.
        write_all("/base", with_frozen(1), {.io = disk.io(), .incremental = true});
        write_all("/base", with_frozen(2), on_base);
        Tensors other = with_frozen(3);
        other["frozen"] = random_tensor(DType::kInt32, other["frozen"].shape(), 7);
        steps = 0;
        disk.before_step = [&](const DiskStep&) {
          if (steps++ != chosen) {
            return;
          }
          train::remove_checkpoint("/base", {.io = disk.io()});
          if (!is_removed) {
            write_all("/base", other, {.io = disk.io(), .incremental = true});
            write_all("/base", other, {.io = disk.io(), .shards = 2});
          }
        };
        write_all("/model", with_frozen(4), on_base);
        disk.before_step = nullptr;
        EXPECT_EQ(read_all("/model", {.io = disk.io()}), with_frozen(4)) << "at step " << chosen;
      }
    }
  }
}

TEST(IncrementalManager, LeavesOneOfTheNewestTwoWholeWhicheverFileRots) {
  constexpr int kSaves = 7;
  SimulatedDisk saved;
  TrainingRun run(site_on(saved), {.max_to_keep = 4, .incremental = true});
  for (int version = 1; version <= kSaves; ++version) {
    run.save(version);
  }
  for (const auto& [path, bytes] : saved.state().image()) {
    SimulatedDisk disk(saved.state());
    std::ranges::fill(disk.bytes_of(path), 'x');
    EXPECT_GE(TrainingRun(site_on(disk), {.incremental = true}).resume(), kSaves - 1) << path;
  }
}

TEST(IncrementalManager, FindsRotThatLeavesNoTraceWithinSixteenReuses) {
  SimulatedDisk disk;
  const Site site = site_on(disk);
  TrainingRun run(site, {.incremental = true});
  int version = 0;
  while (version < 5) {
    run.save(++version);
  }
  std::ranges::fill(disk.bytes_of(data_path(join_path(site.folder, "ckpt-5"), 0, 2)), 'x');
  while (disk.warnings().empty() && version < 100) {
    run.save(++version);
  }
  // The file was written by the first save, and every other one has reused it.
  EXPECT_EQ(version, 1 + 2 * 17);
  EXPECT_THAT(disk.warnings(), testing::ElementsAre(testing::HasSubstr("damaged")));
  EXPECT_EQ(version_in(Reader::open(site.folder, {.io = site.io})), version);
}

TEST(IncrementalManager, DoesNotBuildOnDamageThatAResumeHasFound) {
  SimulatedDisk disk;
  const Site site = site_on(disk);
  const train::ManagerOptions options{.max_to_keep = 5, .incremental = true};
  for (int version = 1; version <= 7; ++version) {
    TrainingRun(site, options).save(version);
  }
  std::ranges::fill(disk.bytes_of(data_path(join_path(site.folder, "ckpt-7"), 0, 2)), 'x');
  TrainingRun run(site, options);
  ASSERT_EQ(run.resume(), 6);
  for (int version = 8; version <= 11; ++version) {
    run.save(version);
    EXPECT_EQ(version_in(Reader::open(site.folder, {.io = site.io})), version);
  }
}

}  // namespace
}  // namespace tensorkeep::test
