#include "series/series.h"

#include <gmock/gmock.h>

#include "support/watched_storage.h"
#include "tensorkeep/checkpoint_manager.h"

namespace tensorkeep::test {
namespace {

using testing::ElementsAre;
using train::RetentionClass;

std::vector<std::string> paths_of_kept(const train::RetentionPlan& plan) {
  std::vector<std::string> paths;
  std::ranges::transform(plan.kept, std::back_inserter(paths), &train::KeptCheckpoint::path);
  return paths;
}

TEST(PlanRetention, TheManagersRulePreservesSavesThatAreFarEnoughApart) {
  std::vector<train::KeptCheckpoint> entries;
  for (int minute = 30; minute <= 210; minute += 30) {
    entries.push_back({std::to_string(minute), minute * 60.0});
  }
  const train::RetentionPlan plan = plan_retention({.max_to_keep = 1, .preserve_every_hours = 1}, entries, 0);
  EXPECT_THAT(paths_of_kept(plan), ElementsAre("210"));
  EXPECT_THAT(plan.surplus, ElementsAre("30", "90", "150"));
  EXPECT_EQ(plan.last_preserved, 180 * 60);
}

TEST(PlanRetention, ProtectedCheckpointsStayAndBrokenOnesDoNotCount) {
  const std::vector<train::KeptCheckpoint> entries = {{"protected", 1, RetentionClass::kProtected},
                                                      {"old, incomplete", 2, RetentionClass::kIncomplete},
                                                      {"old, damaged", 3, RetentionClass::kDamaged},
                                                      {"old", 4},
                                                      {"whole", 5},
                                                      {"damaged", 6, RetentionClass::kDamaged},
                                                      {"incomplete", 7, RetentionClass::kIncomplete},
                                                      {"newest", 8}};
  const train::RetentionPlan plan = plan_retention({.max_to_keep = 2}, entries, 0);
  EXPECT_THAT(paths_of_kept(plan), ElementsAre("protected", "whole", "newest"));
  EXPECT_THAT(plan.surplus, ElementsAre("old, incomplete", "old"));
}

TEST(Series, ASteadyManagerSaveListsItsFolderTwice) {
  struct CountingStorage : WatchedStorage {
    int listings = 0;
    std::vector<std::string> list(const std::string& folder) override {
      ++listings;
      return WatchedStorage::list(folder);
    }
  };
  const TemporaryFolder folder;
  const auto storage = std::make_shared<CountingStorage>();
  std::int64_t step = 0;
  train::CheckpointManager manager(train::Checkpoint({{"step", step}}), folder / "run",
                                   {.max_to_keep = 3, .keep_best = 1, .save = {.write = {.io = {storage}}}});
  for (; step < 6; ++step) {
    storage->listings = 0;
    manager.save({.metric = static_cast<double>(-step)});
  }
  EXPECT_EQ(storage->listings, 2);
}

}  // namespace
}  // namespace tensorkeep::test
