#include <gtest/gtest.h>

#include <cerrno>

#include "reliability/counts.h"
#include "reliability/power_cuts.h"

namespace tensorkeep::test {
namespace {

enum class StepFailure {
  /// One step fails and does nothing.
  kOnce,
  /// One step does its work and then reports failure, as a network may.
  kOnceAfterItsEffect,
  /// From one step on, all fail, those of the clean-up too.
  kForGood,
};

/// Makes step number `first` of `disk` fail. `steps` counts those that were tried.
void arrange_failure(SimulatedDisk& disk, StepFailure failure, int first, int& steps) {
  const auto fail = [&disk, failure, first, &steps](const DiskStep& step) {
    const int number = steps++;
    if (number == first || (failure == StepFailure::kForGood && number > first)) {
      disk.keeps_lock_files = failure == StepFailure::kForGood;
      throw IoError(fmt::format("{}: cannot {}: the disk is made to fail", step.path, step.action), EIO);
    }
  };
  (failure == StepFailure::kOnceAfterItsEffect ? disk.after_step : disk.before_step) = fail;
}

/// Returns false if the save has no such step.
bool try_failing_save(const Scenario& scenario, const DiskImage& start, StepFailure failure, int step,
                      CrashStates& states) {
  SimulatedDisk disk(start, scenario.disk);
  int steps = 0;
  arrange_failure(disk, failure, step, steps);
  int lowest = scenario.new_version();
  try {
    scenario.save(site_on(disk), scenario.new_version());
  } catch (const IoError&) {
    lowest = scenario.old_version();
  }
  states.add_power_cut(disk.state(), lowest);
  disk.before_step = disk.after_step = nullptr;
  disk.keeps_lock_files = false;
  const std::string fault = fault_of_next_save(site_on(disk), scenario, scenario.new_version());
  EXPECT_TRUE(fault.empty() || (scenario.may_strand_shards && fault.starts_with("the next save left model") &&
                                fault.find("-of-") != std::string::npos))
      << fault << "; " << scenario.name << ", failure " << static_cast<int>(failure) << " at step " << step;
  return steps > step;
}

TEST(StorageErrors, AtAnyStepOfASaveLeaveTheOldOrTheNewCheckpointEvenIfThePowerGoesNext) {
  int failures = 0;
  for (const Scenario& scenario : all_scenarios()) {
    const DiskImage start = scenario.start();
    CrashStates states;
    for (const StepFailure failure : {StepFailure::kOnce, StepFailure::kOnceAfterItsEffect, StepFailure::kForGood}) {
      for (int step = 0; try_failing_save(scenario, start, failure, step, states); ++step) {
        ++failures;
      }
    }
    EXPECT_EQ(states.first_fault(scenario, scenario.new_version()), "") << scenario.name;
  }
  print_counts("{} saves with a failing step", failures);
}

TEST(StorageErrors, AtAnyStepOfALoadNeverPassForAMissingOrAnOlderCheckpoint) {
  int failures = 0;
  for (const Scenario& scenario : all_scenarios()) {
    const DiskImage saved =
        moments_of_save(scenario, DiskState(scenario.start()), scenario.new_version()).back().image();
    for (const LoadVersion& load : scenario.loads) {
      for (int step = 0, steps = 1; steps >= step; ++step) {
        SimulatedDisk disk(saved, scenario.disk);
        arrange_failure(disk, StepFailure::kOnce, step, steps = 0);
        try {
          EXPECT_EQ(load(site_on(disk)), scenario.new_version()) << scenario.name << ", step " << step;
        } catch (const Error& error) {
          EXPECT_NE(dynamic_cast<const IoError*>(&error), nullptr) << scenario.name << ": " << error.what();
        }
        failures += steps > step ? 1 : 0;
      }
    }
  }
  print_counts("{} loads with a failing step", failures);
}

}  // namespace
}  // namespace tensorkeep::test
