#include <gmock/gmock.h>

#include "reliability/counts.h"
#include "reliability/power_cuts.h"
#include "storage/files.h"

namespace tensorkeep::test {
namespace {

TEST(SimulatedDisk, ForgetsOrReordersExactlyWhatWasNotSynced) {
  SimulatedDisk disk(DiskImage{{"/old", "old"}});
  write_file(disk, "/new", "data", true);
  disk.remove("/old");
  EXPECT_THAT(disk.state().images_after_power_cut(),
              testing::UnorderedElementsAre(DiskImage{}, DiskImage{{"/old", "old"}}, DiskImage{{"/new", "data"}},
                                            DiskImage{{"/new", "data"}, {"/old", "old"}}));

  write_file(disk, "/new", "more", false);
  disk.sync_folder("/");
  EXPECT_THAT(disk.state().images_after_power_cut(),
              testing::UnorderedElementsAre(DiskImage{{"/new", "more"}}, DiskImage{{"/new", "mo"}},
                                            DiskImage{{"/new", ""}}, DiskImage{{"/new", std::string(4, '\0')}}));

  disk.remove("/new");
  disk.sync_folder("/");
  disk.make_folder("/folder");
  write_file(disk, "/folder/file", "data", true);
  disk.sync_folder("/folder");
  EXPECT_THAT(disk.state().images_after_power_cut(),
              testing::UnorderedElementsAre(DiskImage{}, DiskImage{{"/folder/file", "data"}}));
}

TEST(PowerLoss, AtAnyStepLeavesTheOldOrTheNewCheckpoint) {
  std::size_t cuts = 0;
  std::size_t distinct = 0;
  for (const Scenario& scenario : all_scenarios()) {
    const std::vector<DiskState> moments =
        moments_of_save(scenario, DiskState(scenario.start()), scenario.new_version());
    CrashStates states;
    states.add_power_cuts(moments, scenario.old_version(), scenario.new_version());
    EXPECT_EQ(states.first_fault(scenario, scenario.new_version()), "") << scenario.name;
    cuts += moments.size();
    distinct += states.size();
  }
  print_counts("{} scenarios, power cut at {} steps, {} distinct states", all_scenarios().size(), cuts, distinct);
}

TEST(Kill, AtAnyStepLeavesNothingThatTheNextSaveDoesNotClear) {
  for (const Scenario& scenario : all_scenarios()) {
    for (const DiskState& killed : moments_of_save(scenario, DiskState(scenario.start()), scenario.new_version())) {
      // A training run may come back to the step at which it died, or pass it.
      for (const int version : {scenario.new_version(), scenario.new_version() + 1}) {
        SimulatedDisk disk(killed, scenario.disk);
        EXPECT_EQ(fault_of_next_save(site_on(disk), scenario, version), "")
            << scenario.name << ", version " << version << listing_of(killed.image());
      }
    }
  }
}

/// What fault_of_next_save says of the first state for which it says anything, with its files; or "".
std::string first_fault_of_next_save(const Scenario& scenario, const CrashStates& states) {
  for (const auto& [image, lowest] : states.lowest_versions()) {
    for (const int version : {scenario.new_version(), scenario.new_version() + 1}) {
      SimulatedDisk disk(image, scenario.disk);
      if (const std::string fault = fault_of_next_save(site_on(disk), scenario, version); !fault.empty()) {
        return fmt::format("version {}: {}{}", version, fault, listing_of(image));
      }
    }
  }
  return "";
}

TEST(PowerLoss, LeavesNothingThatTheNextSaveDoesNotClear) {
  for (const Scenario& scenario : all_scenarios()) {
    EXPECT_EQ(first_fault_of_next_save(scenario, crash_states_of(scenario)), "") << scenario.name;
  }
}

// What a killed process wrote is visible to the next one, but may still be lost. So that one must not rely on it.
TEST(PowerLoss, OverWhatAKilledSaveLeftStillLeavesAWholeCheckpoint) {
  std::size_t cuts = 0;
  std::size_t distinct = 0;
  for (const Scenario& scenario : all_scenarios()) {
    const int next = scenario.new_version() + 1;
    CrashStates states;
    for (const DiskState& killed : moments_of_save(scenario, DiskState(scenario.start()), scenario.new_version())) {
      SimulatedDisk disk(killed, scenario.disk);
      if (scenario.overwrites || !scenario.loads[0](site_on(disk))) {
        const std::vector<DiskState> moments = moments_of_save(scenario, killed, next);
        states.add_power_cuts(moments, scenario.old_version(), next);
        cuts += moments.size();
      }
    }
    EXPECT_EQ(states.first_fault(scenario, next), "") << scenario.name;
    distinct += states.size();
  }
  print_counts("after a kill: power cut at {} pairs of steps, {} distinct states", cuts, distinct);
}

/// Whether the checks find a fault once the sync with the number `dropped` does nothing. Nothing if there is none such.
std::optional<bool> is_sync_missed(const Scenario& scenario, int dropped) {
  int syncs = 0;
  const auto ignores_sync = [&](const std::string&) { return syncs++ == dropped; };
  CrashStates states;
  states.add_power_cuts(moments_of_save(scenario, DiskState(scenario.start()), scenario.new_version(), ignores_sync),
                        scenario.old_version(), scenario.new_version());
  if (dropped >= syncs) {
    return std::nullopt;
  }
  return !states.first_fault(scenario, scenario.new_version()).empty() ||
         !first_fault_of_next_save(scenario, states).empty();
}

TEST(PowerLoss, IsCaughtByTheseChecksIfASyncIsDropped) {
  // These saves have syncs that a later one makes up for, or that guard a file which no load looks at: a `.meta`, a
  // manager's notes, an index that is hidden or unlisted, the lock of a new V2 checkpoint, a reused file that was
  // synced before. In all others, every sync is needed.
  const std::map<std::string, int> spare_syncs = {{"V2, new", 1},
                                                  {"incremental V2, new", 2},
                                                  {"incremental V2 over its base", 1},
                                                  {"incremental manager", 4},
                                                  {"incremental manager in the background, keeping the best", 5},
                                                  {"V2 over V1", 3},
                                                  {"V2 over sharded V1", 2},
                                                  {"V2 over sharded safetensors", 2},
                                                  {"V1 over sharded V1", 1},
                                                  {"sharded safetensors, new", 1},
                                                  {"sharded safetensors over V2", 1},
                                                  {"sharded V2, new", 1},
                                                  {"manager, first save", 2},
                                                  {"sharded V1, new", 1},
                                                  {"safetensors over shards", 1},
                                                  {"sharded safetensors over one file", 1},
                                                  {"Saver, first save", 4},
                                                  {"Saver with retention and .meta", 5},
                                                  {"Saver with retention, sharded", 3},
                                                  {"Saver with retention, V1", 3},
                                                  {"Saver with retention, sharded V1", 4},
                                                  {"manager with retention", 3},
                                                  {"manager in the background, keeping the best", 5}};
  int syncs = 0;
  int needed = 0;
  for (const Scenario& scenario : all_scenarios()) {
    int spare = 0;
    for (int dropped = 0; const std::optional<bool> is_missed = is_sync_missed(scenario, dropped); ++dropped) {
      ++syncs;
      ++(*is_missed ? needed : spare);
    }
    EXPECT_LE(spare, spare_syncs.contains(scenario.name) ? spare_syncs.at(scenario.name) : 0) << scenario.name;
  }
  EXPECT_GT(needed, 0);
  print_counts("{} syncs dropped one at a time, {} of them caught", syncs, needed);
}

}  // namespace
}  // namespace tensorkeep::test
