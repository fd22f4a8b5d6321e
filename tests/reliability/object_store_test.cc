// What must still hold on an object store, where a manager goes by listings and a restore by what it has downloaded.

#include <gmock/gmock.h>

#include <cerrno>

#include "folder/keep_notes.h"
#include "reliability/simulated_disk.h"
#include "reliability/training_run.h"
#include "tensorkeep/saver.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep::test {
namespace {

constexpr const char* kOldest = "/runs/first/ckpt-1";

DiskImage store_with_two_checkpoints() {
  SimulatedDisk disk(DiskState(), DiskKind::kObjectStore);
  TrainingRun run(site_on(disk));
  run.save(1);
  run.save(2);
  return disk.state().image();
}

/// Has `act` use a fresh store once for each of its steps, with `interrupt` called just before that step.
void at_each_step(const std::function<void(SimulatedDisk&)>& act,
                  const std::function<void(SimulatedDisk&)>& interrupt) {
  const DiskImage start = store_with_two_checkpoints();
  for (int chosen = 0, steps = 1; chosen < steps; ++chosen) {
    SCOPED_TRACE(fmt::format("before step {}", chosen));
    SimulatedDisk disk(start, DiskKind::kObjectStore);
    steps = 0;
    disk.before_step = [&](const DiskStep&) {
      if (steps++ == chosen) {
        interrupt(disk);
      }
    };
    act(disk);
  }
}

TEST(OnAnObjectStore, APinAtAnyStepOfTheSaveThatWouldDeleteItHoldsOrIsRefused) {
  int held = 0;
  int refused = 0;
  bool is_pinned = false;
  const auto pin = [&](SimulatedDisk& disk) {
    try {
      // A pin waits for the path's lock, which here would be for ever.
      if (!disk.is_locked(std::string(kOldest) + ".tk-lock")) {
        train::set_pinned(disk, kOldest, true, {.io = disk.io()});
        is_pinned = true;
        ++held;
      }
    } catch (const NotFoundError&) {
      ++refused;
    }
  };
  const auto save = [&](SimulatedDisk& disk) {
    is_pinned = false;
    TrainingRun(site_on(disk)).save(3);
    disk.before_step = nullptr;
    EXPECT_EQ(train::checkpoint_exists(kOldest, disk.io()), is_pinned);
  };
  at_each_step(save, pin);
  EXPECT_GT(held, 0);
  EXPECT_GT(refused, 0);
}

TEST(OnAnObjectStore, AnotherSeriesThatSavesDuringTheUploadStaysInTheStateFile) {
  SimulatedDisk disk(store_with_two_checkpoints(), DiskKind::kObjectStore);
  TrainingRun run(site_on(disk));
  disk.before_step = [&](const DiskStep& step) {
    if (step.action == "close" && step.path == "/runs/first/ckpt-3.index") {
      TrainingRun(site_on(disk), {.checkpoint_name = "other"}).save(7);
    }
  };
  run.save(3);
  EXPECT_THAT(train::get_checkpoint_state("/runs/first", {.io = disk.io()}).value().all_model_checkpoint_paths,
              testing::ElementsAre("/runs/first/other-7", "/runs/first/ckpt-2", "/runs/first/ckpt-3"));
}

TEST(OnAnObjectStore, AManagerMadeAtAnyStepOfAnothersSavesResumesTheNewest) {
  const auto resume = [](SimulatedDisk& disk) {
    try {
      const std::optional<int> version = TrainingRun(site_on(disk)).resume();
      EXPECT_THAT(version, testing::AnyOf(2, 4));
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
  };
  at_each_step(resume, [](SimulatedDisk& disk) {
    TrainingRun other(site_on(disk));
    other.save(3);
    other.save(4);
  });
}

TEST(OnAnObjectStore, ARestoreThatFailsAtAnyStepChangesNothing) {
  const std::map<std::string, std::function<void(const Site&, Tensors&)>> restores = {
      {"manager",
       [](const Site& site, Tensors& tensors) {
         const train::Checkpoint all({{"a", tensors["a"]}, {"b", tensors["b"]}, {"c", tensors["c"]}});
         train::CheckpointManager(all, site.folder, {.save = {.write = {.io = site.io}}}).restore_or_initialize();
       }},
      {"checkpoint",
       [](const Site& site, Tensors& tensors) {
         train::Checkpoint all({{"a", tensors["a"]}, {"b", tensors["b"]}, {"c", tensors["c"]}});
         all.restore("/runs/first/ckpt-2", {.read = {.io = site.io}});
       }},
      {"Saver", [](const Site& site, Tensors& tensors) {
         train::VarList variables;
         for (const auto& [name, tensor] : tensors) {
           variables.emplace_back(train::Variable(name + "/.ATTRIBUTES/VARIABLE_VALUE", tensor));
         }
         train::Saver(variables, {.io = site.io, .restore_sequentially = true}).restore("/runs/first/ckpt-2");
       }}};
  for (const auto& [name, restore] : restores) {
    SCOPED_TRACE(name);
    int failures = 0;
    const auto attempt = [&, &restore = restore](SimulatedDisk& disk) {
      const Site site = site_on(disk);
      Tensors tensors = tensors_of_version(0, site.rows);
      int expected = 2;
      try {
        restore(site, tensors);
      } catch (const IoError&) {
        expected = 0;
        ++failures;
      }
      EXPECT_EQ(version_of(tensors, site.rows), expected);
    };
    at_each_step(attempt, [](SimulatedDisk&) { throw IoError("the network is down", EIO); });
    EXPECT_GT(failures, 0);
  }
}

}  // namespace
}  // namespace tensorkeep::test
