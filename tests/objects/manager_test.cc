#include <gtest/gtest.h>

#include <atomic>
#include <barrier>
#include <future>
#include <thread>

#include "formats/file_names.h"
#include "support/fixtures.h"
#include "tensorkeep/checkpoint_manager.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep::train {
namespace {

using Prefixes = std::vector<std::string>;

void damage_first_byte(const std::string& path) {
  std::string contents = test::contents_of(path);
  contents.at(0) ^= 1;
  test::set_contents(path, contents);
}

TEST(CheckpointManager, KeepsTheNewestTheBestAndThePinnedAcrossRestarts) {
  const test::TemporaryFolder folder;
  int value = 0;
  const auto restart = [&] {
    return CheckpointManager(Checkpoint({{"value", value}}), folder.path(), {.max_to_keep = 1, .keep_best = 1});
  };
  restart().save({.pin = true});
  for (const double metric : {2, 1, 3, 4}) {
    ++value;
    restart().save({.metric = metric});
  }
  value = 0;
  CheckpointManager manager = restart();
  EXPECT_EQ(manager.restore_or_initialize(), folder / "ckpt-5");
  EXPECT_EQ(value, 4);
  EXPECT_EQ(manager.checkpoints(), (Prefixes{folder / "ckpt-1", folder / "ckpt-3", folder / "ckpt-5"}));
  EXPECT_EQ(manager.best_checkpoints(), Prefixes{folder / "ckpt-3"});
  manager.unpin(manager.pinned_checkpoints().at(0));
  manager.save();
  EXPECT_FALSE(checkpoint_exists(folder / "ckpt-1"));
}

TEST(CheckpointManager, ABackgroundSaveHoldsTheValuesOfItsCallAndEndsWithTheManager) {
  const test::TemporaryFolder folder;
  std::vector<int> values(3'000'000, 1);
  std::promise<void> gate;
  {
    const CheckpointOptions held{.asynchronous = true,
                                 .write_callbacks = {[&](const std::string&) { gate.get_future().wait(); }}};
    CheckpointManager manager(Checkpoint({{"values", values}}), folder.path(), {.save = held});
    EXPECT_EQ(manager.save(), folder / "ckpt-1");
    values.assign(values.size(), 2);
    EXPECT_EQ(manager.latest_checkpoint(), std::nullopt);
    gate.set_value();
  }
  Checkpoint({{"values", values}}).restore(latest_checkpoint(folder.path())).assert_consumed();
  EXPECT_TRUE(values == std::vector<int>(values.size(), 1));
}

TEST(CheckpointManagerDeathTest, ExitFinishesASaveAndFailsIfThatDoes) {
  const test::TemporaryFolder folder;
  test::set_contents(folder / "file", "");
  const auto save_and_exit = [](const std::string& prefix) {
    const auto dawdle = [](const std::string&) { std::this_thread::sleep_for(std::chrono::milliseconds(100)); };
    Checkpoint checkpoint;
    checkpoint.save(prefix, {.asynchronous = true, .write_callbacks = {dawdle}});
    std::exit(0);
  };
  EXPECT_EXIT(save_and_exit(folder / "c"), testing::ExitedWithCode(0), "");
  EXPECT_EQ(latest_checkpoint(folder.path()), folder / "c-1");
  EXPECT_EXIT(save_and_exit(folder / "file/c"), testing::ExitedWithCode(1), "the background save of .* failed");
}

TEST(CheckpointWatcher, GivesEachLatestCheckpointOnce) {
  const test::TemporaryFolder folder;
  CheckpointManager manager(Checkpoint(), folder.path());
  CheckpointWatcher watcher(folder.path(), {.timeout = std::chrono::seconds(0)});
  EXPECT_EQ(watcher.next(), std::nullopt);
  manager.save();
  const std::optional<std::string> second = manager.save();
  EXPECT_EQ(watcher.next(), second);
  EXPECT_EQ(watcher.next(), std::nullopt);
}

constexpr int kRanks = 3;

/// Threads that stand for processes.
class ThreadRank : public Collective {
 public:
  struct Meeting {
    std::barrier<> barrier{kRanks};
    std::vector<std::string> messages = std::vector<std::string>(kRanks);
  };

  ThreadRank(Meeting& meeting, int rank) : meeting_(meeting), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return kRanks; }
  std::string broadcast(std::string message) override { return exchange(std::move(message))[0]; }
  std::vector<std::string> gather(std::string message) override {
    const std::vector<std::string> all = exchange(std::move(message));
    return rank_ == 0 ? all : std::vector<std::string>();
  }

 private:
  std::vector<std::string> exchange(std::string message) {
    meeting_.messages[rank_] = std::move(message);
    meeting_.barrier.arrive_and_wait();
    std::vector<std::string> all = meeting_.messages;
    meeting_.barrier.arrive_and_wait();
    return all;
  }

  Meeting& meeting_;
  int rank_;
};

/// One rank's two elements of a tensor, under a manager.
struct RankRun {
  RankRun(const std::shared_ptr<Collective>& group, const std::string& folder, bool asynchronous)
      : rank(group->rank()),
        checkpoint({{"table", Object(view_of(part), {{2 * kRanks}, {{2L * rank, 2}}})}}),
        manager(checkpoint, folder,
                {.max_to_keep = 2,
                 .save = {.write = {.io = {.warn = [this](const std::string&) { ++warnings; }}, .group = group},
                          .asynchronous = asynchronous}}) {}

  int rank;
  std::atomic<int> warnings = 0;
  std::vector<int> part = {0, 0};
  Checkpoint checkpoint;
  CheckpointManager manager;
};

void on_all_ranks(const std::string& folder, bool asynchronous, const std::function<void(RankRun&)>& body) {
  ThreadRank::Meeting meeting;
  std::vector<std::jthread> threads;
  threads.reserve(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    threads.emplace_back([&, rank] {
      RankRun run(std::make_shared<ThreadRank>(meeting, rank), folder, asynchronous);
      body(run);
    });
  }
}

TEST(CheckpointManager, AllRanksResumeTheSameCheckpointWhicheverPartIsDamaged) {
  for (int shard = 0; shard < kRanks; ++shard) {
    const test::TemporaryFolder folder;
    on_all_ranks(folder.path(), shard % 2 == 0, [&](RankRun& run) {
      for (int step = 1; step <= 3; ++step) {
        run.part = {step, run.rank};
        run.manager.save();
      }
      run.manager.wait();
      EXPECT_EQ(run.manager.checkpoints(), (Prefixes{folder / "ckpt-2", folder / "ckpt-3"}));
    });
    damage_first_byte(data_path(folder / "ckpt-3", shard, kRanks));
    on_all_ranks(folder.path(), false, [&](RankRun& run) {
      EXPECT_EQ(run.manager.restore_or_initialize(), folder / "ckpt-2");
      EXPECT_EQ(run.part, (std::vector<int>{2, run.rank}));
      EXPECT_EQ(run.warnings, 1);
      EXPECT_EQ(run.manager.save(), folder / "ckpt-4");
    });
  }
}

TEST(CheckpointManager, WhatOneRankGetsWrongFailsThemAll) {
  for (const bool asynchronous : {false, true}) {
    const test::TemporaryFolder folder;
    on_all_ranks(folder.path(), asynchronous, [&](RankRun& run) {
      std::optional<int> only_on_one = run.rank == 1 ? std::optional(1) : std::nullopt;
      run.checkpoint.add("extra", only_on_one);
      EXPECT_THROW(run.manager.save(), InvalidArgumentError);
      only_on_one.reset();
      EXPECT_EQ(run.manager.save({.pin = true}), folder / "ckpt-1");
      // Only rank 0 looks at the pin.
      EXPECT_THROW((run.manager.save({.checkpoint_number = 1}), run.manager.wait()), InvalidArgumentError);
      EXPECT_EQ(run.checkpoint.save_counter(), 1);
    });
  }
}

}  // namespace
}  // namespace tensorkeep::train
