#include "codec/state_file.h"

#include <gmock/gmock.h>

#include <random>

#include "support/watched_storage.h"

namespace tensorkeep::test {
namespace {

const train::CheckpointState kManagedState{
    "ckpt-12", {"ckpt-11", "ckpt-12"}, {1798217641.25, 1798217700.5}, 1798217640};

TEST(StateFile, ReadsEverySpellingOfTheTextFormat) {
  const train::CheckpointState expected{"a b", {"é", "a b"}, {1, 2500}, 3};
  for (const char* text : {
           "model_checkpoint_path: \"a b\"\nall_model_checkpoint_paths: \"\\303\\251\"\nall_model_checkpoint_paths: "
           "\"a b\"\n"
           "all_model_checkpoint_timestamps: 1.0\nall_model_checkpoint_timestamps: 2500\nlast_preserved_timestamp: 3\n",
           "\xEF\xBB\xBF# by hand\r\nmodel_checkpoint_path : 'old', model_checkpoint_path:'a' \" b\";\r\n"
           "all_model_checkpoint_paths: ['\\xc3\\xA9', \"a\\040b\"] # two\r\n"
           "all_model_checkpoint_timestamps: [1f, 2.5e+3] last_preserved_timestamp: 3.",
           "new: -1e3 model_checkpoint_path: \"a b\" nested { a: '}' b < c: [1, {}] > } more: [X, 'y']\r"
           "all_model_checkpoint_paths: '\\u00e9' all_model_checkpoint_paths: [] all_model_checkpoint_paths: 'a b'\r"
           "all_model_checkpoint_timestamps: [1, 2500] last_preserved_timestamp: 3 #",
       }) {
    EXPECT_EQ(format::parse_state_file(text).state, expected) << text;
  }
}

TEST(StateFile, DamageIsCorruptionAndNamesTheLine) {
  for (const std::string& text : std::vector<std::string>{
           "", "# nothing\n", "all_model_checkpoint_paths: 'a'", "model_checkpoint_path: ''",
           "model_checkpoint_path: a", "model_checkpoint_path: 'a", "model_checkpoint_path 'a'",
           "model_checkpoint_path: 'C:\\\\a\\Users'", "model_checkpoint_path: 'a\\0'", "model_checkpoint_path: 'a' x {",
           "model_checkpoint_path: 'a' x: [}", "model_checkpoint_path: 'a' last_preserved_timestamp: 1,5",
           std::string(64, '\0'), std::string(100'000, '{')}) {
    EXPECT_THROW(format::parse_state_file(text), CorruptError) << text;
  }
  EXPECT_THAT([] { format::parse_state_file("model_checkpoint_path: 'a'\n\n<<<<<<< HEAD\n"); },
              testing::ThrowsMessage<CorruptError>(testing::HasSubstr("line 3")));
}

TEST(StateFile, AnyPathAndTimeMakesTheRoundTrip) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 300; ++round) {
    std::string path(1 + random() % 20, ' ');
    std::ranges::generate(path, [&] { return static_cast<char>(1 + random() % 255); });
    const double time = std::ldexp(static_cast<double>(random()), static_cast<int>(random() % 200) - 130);
    const train::CheckpointState state{path, {path}, {time}, -time};
    const format::StateFile file = format::parse_state_file(format::print_state_file(state));
    ASSERT_EQ(file.state, state);
    ASSERT_EQ(file.checksum, format::ChecksumLine::kIntact);
  }
}

TEST(StateFile, NoFlippedBitChangesAValueUnnoticed) {
  const std::string text = format::print_state_file(kManagedState);
  int noticed = 0;
  for (std::size_t bit = 0; bit < 8 * text.size(); ++bit) {
    std::string damaged = text;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ 1 << bit % 8);
    try {
      const format::StateFile file = format::parse_state_file(damaged);
      noticed += file.checksum == format::ChecksumLine::kBroken ? 1 : 0;
      EXPECT_TRUE(file.checksum == format::ChecksumLine::kBroken || file.state == kManagedState) << damaged;
    } catch (const CorruptError&) {
      ++noticed;
    }
  }
  EXPECT_GT(noticed, 8 * 200);
}

TEST(StateFile, NoCutNamesAnotherCheckpoint) {
  const std::string text = format::print_state_file(kManagedState);
  for (std::size_t size = 0; size < text.size(); ++size) {
    try {
      const train::CheckpointState state = format::parse_state_file(text.substr(0, size)).state;
      EXPECT_EQ(state.model_checkpoint_path, "ckpt-12");
      EXPECT_THAT(state.all_model_checkpoint_paths, testing::IsSubsetOf({"ckpt-11", "ckpt-12"}));
    } catch (const CorruptError&) {
      EXPECT_TRUE(size == 0 || text[size - 1] != '\n') << size;
    }
  }
}

TEST(StateFile, LineEndsAndCommentsDoNotBreakTheChecksum) {
  std::string text = "\xEF\xBB\xBF# mine\r\n";
  for (const char c : format::print_state_file(kManagedState)) {
    text += c == '\n' ? " \r\n" : std::string(1, c);
  }
  EXPECT_EQ(format::parse_state_file(text).checksum, format::ChecksumLine::kIntact);
}

TEST(RemoveCheckpoint, NeverLeavesAnIndexWithoutItsData) {
  for (int allowed = 0;; ++allowed) {
    const TemporaryFolder folder;
    write_all(folder / "m", {{"a", random_tensor(DType::kInt8, {3})}, {"b", random_tensor(DType::kInt8, {3})}},
              {.shards = 2, .durable = false});
    const auto storage = std::make_shared<WatchedStorage>();
    storage->stop_after(allowed, true);
    try {
      train::remove_checkpoint(folder / "m", {.io = {storage}});
    } catch (const IoError&) {
      EXPECT_EQ(train::checkpoint_exists(folder / "m"), local_storage()->status(folder / "m.index").has_value());
      continue;
    }
    EXPECT_THAT(folder.names(), testing::IsEmpty());
    EXPECT_THAT(storage->changes,
                testing::ElementsAre("lock m.tk-lock", "remove m.index", "sync folder", testing::_, testing::_));
    break;
  }
}

TEST(RemoveCheckpoint, IsRefusedWhileASaveIsRunning) {
  const TemporaryFolder folder;
  write_all(folder / "m", {{"a", random_tensor(DType::kInt8, {3})}}, {.durable = false});
  const std::unique_ptr<StorageLock> running = local_storage()->try_lock(folder / "m.tk-lock");
  EXPECT_THROW(train::remove_checkpoint(folder / "m"), IoError);
  EXPECT_TRUE(train::checkpoint_exists(folder / "m"));
}

}  // namespace
}  // namespace tensorkeep::test
