// Threads, forks and exits around every kind of call.

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "platform/forking.h"
#include "support/fixtures.h"
#include "support/watched_storage.h"
#include "tensorkeep/arithmetic.h"
#include "tensorkeep/checkpoint_manager.h"
#include "tensorkeep/convert.h"
#include "tensorkeep/listing.h"
#include "tensorkeep/repair.h"
#include "tensorkeep/restore_ops.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep::test {
namespace {

/// Checkpoints, readers and a cache that all threads and children share.
class Workload {
 public:
  static constexpr int kKinds = 8;

  explicit Workload(std::string folder) : folder_(std::move(folder)) {
    for (const Format format : {Format::kV1, Format::kV2, Format::kSafetensors}) {
      const std::string path = folder_ + "/" + std::string(format_name(format));
      readers_.push_back(Reader::open(write_all(path, tensors_, {.format = format, .durable = false}), {io_}));
    }
  }

  /// Makes one call, and returns whether its result is right. Nobody else may use the name `own`.
  bool run(int turn, const std::string& own) const {
    const Reader& reader = readers_[turn / kKinds % readers_.size()];
    const std::string path = folder_ + "/" + own + "/" + std::to_string(turn);
    const WriteOptions write{.io = io_, .format = reader.format(), .durable = false};
    switch (turn % kKinds) {
      case 0:
        return read_all(write_all(path, tensors_, write), {io_}) == tensors_;
      case 1:
        return reader.read("b") == tensors_.at("b") && cache_.open(reader.path()).read("a", {{1, 2}}).shape()[0] == 2;
      case 2:
        return Tensor::copy_of(reader.map_many(std::array{ReadRequest{"a"}})[0].view) == tensors_.at("a");
      case 3:
        return reads_into_shared_memory(reader);
      case 4:
        return saves_in_background_and_resumes(path);
      case 5:
        return verify(reader.path()).problems.empty() && list_tensors(reader.path()).tensors.size() == tensors_.size();
      case 6:
        convert(reader.path(), path + "/converted");
        average({reader.path(), path + "/converted"}, path + "/mean");
        return tidy(path).empty() && diff(reader.path(), path + "/converted").differences.empty();
      default:
        return fails_with_a_message();
    }
  }

 private:
  bool reads_into_shared_memory(const Reader& reader) const {
    Tensor out(DType::kFloat32, tensors_.at("a").shape());
    reader.read_many_into(std::array{ReadRequest{"a"}, ReadRequest{"tied"}},
                          std::array{out.mutable_view(), out.mutable_view()});
    return out == tensors_.at("a");
  }

  bool saves_in_background_and_resumes(const std::string& folder) const {
    std::vector<int> values(1000, 7);
    train::CheckpointManager manager(train::Checkpoint({{"values", values}}), folder,
                                     {.max_to_keep = 1, .save = {{.io = io_, .durable = false}, true}});
    manager.save();
    manager.save();
    values.assign(values.size(), 0);
    return manager.restore_or_initialize() && values.back() == 7;
  }

  /// It goes through the URL resolver, and through the regular expressions that make a message safe.
  static bool fails_with_a_message() {
    try {
      Reader::open("nowhere://name:secret@bucket/é");
    } catch (const UnsupportedError& error) {
      return std::string_view(error.what()).starts_with("nowhere://bucket/é");
    }
    return false;
  }

  std::string folder_;
  IoOptions io_{.threads = 2, .warn = ignore_warning};
  Tensors tensors_{{"a", random_tensor(DType::kFloat32, {300'000})},
                   {"b", random_tensor(DType::kInt32, {10, 10})},
                   {"tied", random_tensor(DType::kFloat32, {300'000})}};
  std::vector<Reader> readers_;
  train::ReaderCache cache_{2};
};

TEST(Stress, ForksAtAnyMomentLeaveParentAndChildWorking) {
  constexpr int kThreads = 3;
  constexpr int kTurns = 3 * Workload::kKinds;
  const TemporaryFolder folder;
  const Workload workload(folder.path());
  std::atomic<int> forks = 0;
  std::atomic<int> running = kThreads;
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      for (int turn = thread; turn < kTurns || forks < kTurns; ++turn) {
        EXPECT_TRUE(workload.run(turn, "thread" + std::to_string(thread))) << turn;
      }
      --running;
    });
  }
  for (; running > 0; ++forks) {
    EXPECT_TRUE(holds_in_child([&] { return !kChildMayAllocate || workload.run(forks, "child"); })) << forks;
    std::this_thread::sleep_for(std::chrono::milliseconds(kChildMayAllocate ? 0 : 20));
  }
}

TEST(StressDeathTest, ExitAtAnyMomentOfOtherThreadsIsClean) {
  const auto exit_amid_calls = [](const std::string& folder, int after_turns) {
    // The threads outlive this function, so what they use is never freed.
    static const auto* workload = new Workload(folder);
    static std::atomic<int> turns = 0;
    for (int thread = 0; thread < 2; ++thread) {
      std::thread([] {
        while (workload->run(turns++, "thread")) {
        }
        std::abort();
      }).detach();
    }
    while (turns < after_turns) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    std::exit(0);
  };
  for (const int after_turns : {2, 6, 8}) {
    const TemporaryFolder folder;
    EXPECT_EXIT(exit_amid_calls(folder.path(), after_turns), testing::ExitedWithCode(0), "");
  }
}

/// Ends the process with status 3 if it is used after its destruction.
struct Witness {
  ~Witness() { is_destroyed = true; }
  static void use() { is_destroyed ? std::_Exit(3) : void(); }
  static inline std::atomic<bool> is_destroyed = false;
};

TEST(StressDeathTest, AStaticThatABackgroundSaveMadeOutlivesTheSave) {
  const TemporaryFolder folder;
  const auto save_and_exit = [&] {
    static std::atomic<bool> is_made = false;
    const auto callback = [](const std::string&) {
      static const Witness witness;
      is_made = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      Witness::use();
    };
    train::Checkpoint checkpoint;
    checkpoint.save(folder / "c", {.asynchronous = true, .write_callbacks = {callback}});
    while (!is_made) {
      std::this_thread::yield();
    }
    std::exit(0);
  };
  EXPECT_EXIT(save_and_exit(), testing::ExitedWithCode(0), "");
  EXPECT_EQ(train::latest_checkpoint(folder.path()), folder / "c-1");
}

TEST(StressDeathTest, ABackgroundSaveThatAnExitHandlerStartsIsFinished) {
  const TemporaryFolder folder;
  const auto save_and_exit = [&] {
    static auto* checkpoint = new train::Checkpoint;
    static const auto* prefix = new std::string(folder / "c");
    constexpr auto save = [] {
      const auto dawdle = [](const std::string&) { std::this_thread::sleep_for(std::chrono::milliseconds(50)); };
      checkpoint->save(*prefix, {.asynchronous = true, .write_callbacks = {dawdle}});
    };
    std::atexit(save);
    save();
    std::exit(0);
  };
  EXPECT_EXIT(save_and_exit(), testing::ExitedWithCode(0), "");
  EXPECT_EQ(train::latest_checkpoint(folder.path()), folder / "c-2");
}

}  // namespace
}  // namespace tensorkeep::test
