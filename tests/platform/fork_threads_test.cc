#include <gtest/gtest.h>

#include <chrono>
#include <future>
#include <thread>

#include "core/once_map.h"
#include "platform/fork.h"
#include "platform/forking.h"
#include "support/fixtures.h"

namespace tensorkeep::test {
namespace {

TEST(Fork, FindsNoMutexHeldAndNoChangeHalfMade) {
  Mutex outer;
  Mutex inner;
  int started = 0;
  int finished = 0;
  std::promise<void> is_inside;
  const std::jthread changer([&] {
    const std::lock_guard lock(outer);
    ++started;
    is_inside.set_value();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    // By now the fork is waiting, which must not keep this thread from a second mutex.
    const std::lock_guard nested(inner);
    ++finished;
  });
  is_inside.get_future().wait();
  EXPECT_TRUE(holds_in_child([&] {
    const std::lock_guard lock(outer);
    return started == 1 && finished == 1;
  }));
}

TEST(Fork, LetsAChildComputeWhatAThreadOfItsParentWasComputing) {
  const OnceMap<int, int> values;
  std::promise<void> is_computing;
  std::promise<void> may_finish;
  std::jthread computer([&] {
    values.get(1, [&] {
      is_computing.set_value();
      may_finish.get_future().wait();
      return 10;
    });
  });
  is_computing.get_future().wait();
  EXPECT_TRUE(holds_in_child([&] { return values.get(1, [] { return 20; }) == 20; }));
  may_finish.set_value();
  EXPECT_EQ(values.get(1, [] { return 30; }), 10);
}

TEST(Fork, LeavesALockToTheParent) {
  const TemporaryFolder folder;
  const std::string path = folder / "lock";
  std::unique_ptr<StorageLock> lock = local_storage()->try_lock(path);
  EXPECT_TRUE(holds_in_child([&] {
    // This file takes the number that the lock had, and must survive the end of the inherited object.
    const std::unique_ptr<WritableFile> file = local_storage()->create(folder / "file", 0, false);
    lock.reset();
    file->write(0, std::string_view("x"));
    file->close();
    return local_storage()->is_locked(path);
  }));
  EXPECT_EQ(local_storage()->try_lock(path), nullptr);
}

TEST(ProcessWide, GivesRacingThreadsOneValue) {
  const auto value = [] {
    return &process_wide([] {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      return std::string("made");
    });
  };
  std::future<std::string*> other = std::async(std::launch::async, value);
  const std::string* own = value();
  EXPECT_EQ(own, other.get());
  EXPECT_EQ(*own, "made");
}

}  // namespace
}  // namespace tensorkeep::test
