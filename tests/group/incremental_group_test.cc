#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>

#include "group/thread_group.h"
#include "support/fixtures.h"
#include "tensorkeep/checkpoint_manager.h"
#include "tensorkeep/history.h"

namespace tensorkeep::test {
namespace {

constexpr std::int64_t kOwnNumbers = 50'000;

/// Each rank has a frozen slice, replicas of frozen tensors, and a value that changes and whose size does too.
Tensors incremental_state(int ranks, int step) {
  Tensors tensors = {{"table", random_tensor(DType::kInt32, {ranks * kOwnNumbers})}};
  for (int index = 0; index < 2 * ranks; ++index) {
    tensors.emplace(fmt::format("replica{}", index), random_tensor(DType::kInt32, {kOwnNumbers}, 2 + index));
  }
  for (int rank = 0; rank < ranks; ++rank) {
    tensors.emplace(fmt::format("own{}", rank), random_tensor(DType::kInt32, {1 + (rank + step) % ranks}, 50 + step));
  }
  return tensors;
}

std::vector<std::exception_ptr> save_on_base(ThreadGroup& ranks, const std::string& path, int step,
                                             const std::function<std::string(int rank)>& base_of) {
  return ranks.run([&](int rank, const std::shared_ptr<Collective>& group) {
    const Tensors tensors = incremental_state(group->size(), step);
    Writer writer(path, {.durable = false, .group = group, .base = base_of(rank)});
    for (const auto& [name, tensor] : tensors) {
      if (name == "table") {
        const std::int32_t* own = tensor.values<std::int32_t>().data() + rank * kOwnNumbers;
        writer.add(name, TensorView{DType::kInt32, {kOwnNumbers}, own},
                   {{tensor.shape(), {{rank * kOwnNumbers, kOwnNumbers}}}});
      } else if (!name.starts_with("own") || name == fmt::format("own{}", rank)) {
        writer.add(name, tensor.view());
      }
    }
    writer.commit();
  });
}

void save_step(const TemporaryFolder& folder, int size, int step, const std::string& base) {
  ThreadGroup ranks(size);
  const std::string path = folder / fmt::format("m-{}", step);
  for (const std::exception_ptr& failure : save_on_base(ranks, path, step, [&](int) { return base; })) {
    if (failure) {
      std::rethrow_exception(failure);
    }
  }
  EXPECT_EQ(read_all(path), incremental_state(size, step));
}

TEST(IncrementalGroup, EachRankReusesItsOwnFileThoughSmallValuesChangeSize) {
  const TemporaryFolder folder;
  save_step(folder, 3, 1, "");
  for (int step = 2; step <= 5; ++step) {
    save_step(folder, 3, step, folder / fmt::format("m-{}", step - 1));
  }
  const HistoryEntry last = history(folder.path()).back();
  EXPECT_GE(last.shared_bytes, 9 * 4 * kOwnNumbers);
  EXPECT_LT(last.bytes - last.shared_bytes, 4096);
}

TEST(IncrementalGroup, OfAnotherSizeAndOverItsOwnBaseIsWholeAndKeepsSharedFilesReadOnly) {
  const TemporaryFolder folder;
  save_step(folder, 3, 1, "");
  save_step(folder, 2, 2, folder / "m-1");
  save_step(folder, 2, 3, folder / "m-2");
  save_step(folder, 2, 3, folder / "m-3");
  int linked = 0;
  for (const std::string& name : folder.names()) {
    if (std::filesystem::hard_link_count(folder / name) > 1) {
      ++linked;
      using std::filesystem::perms;
      EXPECT_EQ(std::filesystem::status(folder / name).permissions() & perms::owner_write, perms::none) << name;
    }
  }
  // With reflinks there are none.
  EXPECT_THAT(linked, testing::AnyOf(0, testing::Ge(4)));
  EXPECT_GT(history(folder.path()).back().shared_bytes, 0);
}

TEST(IncrementalGroup, FailsOnEveryRankAndLeavesNothingIfOneHasNoBaseOrAMissingOne) {
  const TemporaryFolder folder;
  save_step(folder, 3, 1, "");
  const std::vector<std::string> before = folder.names();
  for (const std::string& odd : {std::string(), folder / "gone"}) {
    ThreadGroup ranks(3);
    EXPECT_THAT(save_on_base(ranks, folder / "m-2", 2, [&](int rank) { return rank == 1 ? odd : folder / "m-1"; }),
                testing::Each(testing::IsTrue()));
    EXPECT_EQ(folder.names(), before);
  }
}

TEST(IncrementalGroup, LeavesTheBaseWholeAndTheNewCheckpointWholeOrAbsentWhereverARankIsLost) {
  for (int rank = 0; rank < 2; ++rank) {
    for (int call = 0; call < 8; ++call) {
      const TemporaryFolder folder;
      save_step(folder, 2, 1, "");
      const std::vector<std::string> before = folder.names();
      ThreadGroup ranks(2);
      ranks.cut_off(rank, call);
      EXPECT_TRUE(save_on_base(ranks, folder / "m-2", 2, [&](int) { return folder / "m-1"; })[rank] || call == 7);
      EXPECT_EQ(read_all(folder / "m-1"), incremental_state(2, 1));
      if (folder.names() != before) {
        EXPECT_EQ(read_all(folder / "m-2"), incremental_state(2, 2)) << "rank " << rank << ", call " << call;
      }
    }
  }
}

TEST(IncrementalGroup, ManagerTakesTurnsBetweenTwoSetsOfFiles) {
  const TemporaryFolder folder;
  const auto failures = ThreadGroup(2).run([&](int, const std::shared_ptr<Collective>& group) {
    Tensor head(DType::kInt32, {4});
    Tensor one = random_tensor(DType::kInt32, {kOwnNumbers}, 1);
    Tensor two = random_tensor(DType::kInt32, {kOwnNumbers}, 2);
    const train::Checkpoint checkpoint({{"head", head}, {"one", one}, {"two", two}});
    train::CheckpointManager manager(checkpoint, folder.path(),
                                     {.max_to_keep = 3,
                                      .save = {.write = {.durable = false, .group = group}, .asynchronous = true},
                                      .incremental = true});
    for (int step = 1; step <= 6; ++step) {
      std::ranges::fill(head.mutable_values<std::int32_t>(), step);
      manager.save();
    }
    manager.wait();
    std::ranges::fill(head.mutable_values<std::int32_t>(), 0);
    manager.restore_or_initialize();
    EXPECT_EQ(head.values<std::int32_t>()[0], 6);
  });
  ASSERT_THAT(failures, testing::Each(testing::IsFalse()));
  const std::vector<HistoryEntry> entries = history(folder.path());
  ASSERT_EQ(entries.size(), 3);
  EXPECT_GE(entries[2].shared_bytes, 2 * 4 * kOwnNumbers);
  EXPECT_EQ(entries[0].shared_bytes, entries[2].shared_bytes);
  EXPECT_EQ(entries[1].shared_bytes, 0);
}

}  // namespace
}  // namespace tensorkeep::test
