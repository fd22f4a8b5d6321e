#include "tensorkeep/restore_ops.h"

#include <gmock/gmock.h>

#include <set>
#include <thread>

#include "folder/commit.h"
#include "formats/v1/v1_writer.h"
#include "support/watched_storage.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep::test {
namespace {

/// `a` is in the first file, `b` in the second, and `w` is split over both.
class TwoV1Shards : public testing::Test {
 protected:
  TwoV1Shards() {
    const std::vector<float> top = {0, 1};
    const std::vector<float> bottom = {2, 3};
    Writer writer(folder / "m", {.format = Format::kV1, .durable = false});
    writer.add("a", view_of(top), {.shard = 0});
    writer.add("b", view_of(bottom), {.shard = 1});
    writer.add("w", view_of(top), {ShapeAndSlice::parse("4 0,2"), 0});
    writer.add("w", view_of(bottom), {ShapeAndSlice::parse("4 2,2"), 1});
    pattern = writer.commit();
  }

  /// Which files a read opens, by the last digit of their shard number.
  std::set<char> opened_by(const std::string& name, const char* slice, int preferred_shard) const {
    const auto storage = std::make_shared<WatchedStorage>();
    const train::RestoreRequest request{name, DType::kFloat32, ShapeAndSlice::parse(slice)};
    EXPECT_EQ(train::restore_slice(pattern, request, preferred_shard, train::ReaderCache(4, {{storage}})),
              Reader::open(pattern).read(name, request.shape_and_slice.slice));
    std::set<char> shards;
    for (const std::string& file : storage->opened) {
      shards.insert(file[6]);
    }
    return shards;
  }

  TemporaryFolder folder;
  std::string pattern;
};

TEST_F(TwoV1Shards, OtherShardsOpenOnlyOnAMiss) {
  const std::set both = {'0', '1'};
  EXPECT_EQ(opened_by("a", "", 0), std::set{'0'});
  EXPECT_EQ(opened_by("b", "", 1), std::set{'1'});
  EXPECT_EQ(opened_by("w", "4 2,1", 1), std::set{'1'});
  EXPECT_EQ(opened_by("b", "", 0), both);
  EXPECT_EQ(opened_by("w", "", 0), both);
  EXPECT_EQ(opened_by("w", "4 1,2", 1), both);
  EXPECT_EQ(opened_by("a", "", -1), both);
  EXPECT_EQ(opened_by("a", "", 2), both);
  EXPECT_THROW(train::restore_slice(pattern, {"a"}, -2), InvalidArgumentError);
}

TEST_F(TwoV1Shards, DamageInAFileThatIsNeverOpenedGoesUnnoticed) {
  set_contents(folder / "m-00001-of-00002", "not a table");
  EXPECT_EQ(train::restore_slice(pattern, {"a"}, 0), tensor_of<float>({0, 1}, {2}));
  EXPECT_THROW(train::restore_slice(pattern, {"a"}, -1), CorruptError);
}

TEST_F(TwoV1Shards, TheCacheOpensEachFileOnceForManyReads) {
  const auto storage = std::make_shared<WatchedStorage>();
  const train::ReaderCache cache(4, {{storage}});
  for (const char* name : {"a", "b", "w", "a", "w"}) {
    train::restore_slice(pattern, {name}, -1, cache);
  }
  EXPECT_THAT(storage->opened, testing::UnorderedElementsAre("m-00000-of-00002", "m-00001-of-00002"));
}

TEST(ReaderCache, HoldsTheCheckpointsUsedLastAndNoMore) {
  const TemporaryFolder folder;
  const auto storage = std::make_shared<WatchedStorage>();
  const train::ReaderCache cache(2, {{storage}});
  for (const char* name : {"a", "b", "c"}) {
    write_all(folder / name, {{"x", Tensor()}}, {.durable = false});
  }
  std::string missed;
  for (const char name : std::string("abacab")) {
    storage->opened.clear();
    cache.open(folder / std::string(1, name));
    missed += storage->opened.empty() ? '.' : name;
  }
  EXPECT_EQ(missed, "ab.c.b");
  EXPECT_EQ(cache.size(), 2);
}

TEST(ReaderCache, NeverServesAReplacedFileToAnyThread) {
  for (const Format format : {Format::kV1, Format::kV2}) {
    const TemporaryFolder folder;
    const train::ReaderCache cache;
    for (std::int32_t round = 0; round < 30; ++round) {
      const Tensor value = tensor_of<std::int32_t>({round}, {});
      write_all(folder / "m", {{"x", value}}, {.format = format, .durable = false});
      std::vector<std::jthread> threads;
      threads.reserve(3);
      for (int thread = 0; thread < 3; ++thread) {
        threads.emplace_back([&] { EXPECT_EQ(cache.open(folder / "m").read("x"), value); });
      }
    }
    EXPECT_EQ(cache.size(), 1);
  }
}

TEST(Merge, LeavesTheInputsOrTheResultWholeWhereverItStops) {
  const Tensors first = {{"a", random_tensor(DType::kFloat32, {5})}};
  const Tensors second = {{"b", random_tensor(DType::kString, {5})}};
  const Tensors both = {*first.begin(), *second.begin()};
  for (const bool can_link : {true, false}) {
    for (int allowed = 0;; ++allowed) {
      const TemporaryFolder folder;
      // The second shard of each is unused.
      const std::vector inputs = {write_all(folder / "parts/0", first, {.shards = 2, .durable = false}),
                                  write_all(folder / "parts/1", second, {.shards = 2, .durable = false})};
      const auto storage = std::make_shared<WatchedStorage>();
      storage->can_link = can_link;
      storage->stop_after(allowed, true);
      try {
        train::merge_v2_checkpoints(inputs, folder / "m", {.io = {storage}});
      } catch (const IoError&) {
        EXPECT_TRUE(storage->stopped());
      }
      if (train::checkpoint_exists(folder / "m")) {
        EXPECT_EQ(read_all(folder / "m"), both);
      } else {
        EXPECT_EQ(read_all(inputs[0]), first);
        EXPECT_EQ(read_all(inputs[1]), second);
      }
      if (!storage->stopped()) {
        EXPECT_THAT(folder.names(), testing::ElementsAre("m.data-00000-of-00002", "m.data-00001-of-00002", "m.index"));
        break;
      }
    }
  }
}

std::string write_v1_with_small_pieces(const std::string& path, const Tensor& tensor) {
  WritePlan plan{local_storage(), path, {.format = Format::kV1, .durable = false}, {}};
  plan.items.emplace_back("x", tensor.view(), Placement());
  Commit commit(*local_storage(), path, Format::kV1, false);
  return write_v1_within(std::move(plan), commit, 1000);
}

TEST(V1Writer, SplitsOnlyNumbersThatDoNotFitOnePiece) {
  const TemporaryFolder folder;
  for (const DType dtype : {DType::kFloat32, DType::kInt64, DType::kInt8, DType::kFloat16, DType::kComplex128}) {
    const Tensor large = random_tensor(dtype, {3, 400});
    const Reader reader = Reader::open(write_v1_with_small_pieces(folder / "m", large));
    EXPECT_GT(reader.info("x").slices.size(), 2);
    EXPECT_EQ(reader.read("x"), large);
  }
  // These could take ten bytes each, but take one.
  const Reader reader = Reader::open(write_v1_with_small_pieces(folder / "m", Tensor(DType::kInt64, {1000})));
  EXPECT_LE(reader.info("x").slices.size(), 1);
}

TEST(V1Writer, RefusesStringsThatDoNotFitOnePiece) {
  const TemporaryFolder folder;
  EXPECT_THROW(write_v1_with_small_pieces(folder / "m", tensor_of<std::string>({std::string(1001, 'x')}, {1})),
               UnsupportedError);
  EXPECT_THAT(folder.names(), testing::IsEmpty());
}

TEST(V1Writer, RefusesEveryOverwriteThatHasNoSingleCommitPoint) {
  const Tensors old_values = {{"x", random_tensor(DType::kFloat32, {4}, 1)}};
  const Tensors new_values = {{"x", random_tensor(DType::kFloat32, {4}, 2)}};
  const WriteOptions sharded{.format = Format::kV1, .shards = 2, .durable = false};
  const WriteOptions single{.format = Format::kV1, .durable = false};
  const WriteOptions bundle{.durable = false};
  for (const auto& [before, after] : {std::pair(sharded, sharded), {single, sharded}, {bundle, sharded}}) {
    const TemporaryFolder folder;
    const std::string path = write_all(folder / "m", old_values, before);
    const std::vector<std::string> names = folder.names();
    const auto overwrite = [&, options = after] { write_all(folder / "m", new_values, options); };
    EXPECT_THAT(overwrite, testing::ThrowsMessage<UnsupportedError>(testing::HasSubstr("in one step")));
    EXPECT_EQ(folder.names(), names);
    EXPECT_EQ(read_all(path), old_values);
  }
}

TEST(V1Writer, ReplacesEitherFormatInOneStep) {
  const Tensors old_values = {{"x", random_tensor(DType::kFloat32, {4}, 1)}};
  const Tensors new_values = {{"x", random_tensor(DType::kFloat32, {4}, 2)}};
  for (const Format before : {Format::kV1, Format::kV2}) {
    for (int allowed = 0;; ++allowed) {
      const TemporaryFolder folder;
      write_all(folder / "m", old_values, {.format = before, .durable = false});
      const auto storage = std::make_shared<WatchedStorage>();
      storage->stop_after(allowed, true);
      try {
        write_all(folder / "m", new_values, {.io = {storage}, .format = Format::kV1});
      } catch (const IoError&) {
        EXPECT_THAT(read_all(folder / "m"), testing::AnyOf(old_values, new_values));
        write_all(folder / "m", new_values, {.format = Format::kV1, .durable = false});
      }
      EXPECT_EQ(read_all(folder / "m"), new_values);
      EXPECT_THAT(folder.names(), testing::ElementsAre("m"));
      if (!storage->stopped()) {
        break;
      }
    }
  }
}

}  // namespace
}  // namespace tensorkeep::test
