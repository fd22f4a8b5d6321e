#include "tensorkeep/writer.h"

#include <gmock/gmock.h>

#include "support/fixtures.h"

namespace tensorkeep::test {
namespace {

TEST(Writer, RefusesWhatNoReaderWouldTakeBeforeWriting) {
  const std::vector<float> pair = {1, 2};
  const std::vector<std::int32_t> integers = {1, 2};
  struct Addition {
    std::string name;
    TensorView value;
    std::string slice;
  };
  const std::vector<std::vector<Addition>> cases = {
      {{"", view_of(pair), ""}},
      {{"x", view_of(pair), ""}, {"x", view_of(pair), ""}},
      {{"x", view_of(pair), ""}, {"x", view_of(pair), "4 0,2"}},
      {{"x", view_of(pair), "3 0,2"}, {"x", view_of(pair), "3 1,2"}},
      {{"x", view_of(pair), "4 0,2"}, {"x", view_of(pair), "5 2,2"}},
      {{"x", view_of(pair), "4 0,2"}, {"x", view_of(integers), "4 2,2"}},
      {{"x", view_of(pair), "4 0,3"}},
      {{"x", view_of(pair), "4 0,2"}},
      {{"x", {DType::kFloat32, {2}, nullptr}, ""}},
  };
  const TemporaryFolder folder;
  for (const std::vector<Addition>& additions : cases) {
    SCOPED_TRACE(&additions - cases.data());
    Writer writer(folder / "m");
    const auto write = [&] {
      for (const auto& [name, value, slice] : additions) {
        writer.add(name, value, {ShapeAndSlice::parse(slice)});
      }
      writer.commit();
    };
    EXPECT_THROW(write(), InvalidArgumentError);
    EXPECT_THROW(writer.commit(), InvalidArgumentError);
    EXPECT_THAT(folder.names(), testing::IsEmpty());
  }
}

TEST(Writer, RefusesAPathWithoutAName) {
  for (const char* path : {"", "run/", "run/.", ".."}) {
    EXPECT_THROW(Writer{path}, InvalidArgumentError) << path;
  }
}

TEST(Writer, AnOverwriteLeavesOnlyTheNewFilesAndTheNeighbours) {
  const TemporaryFolder folder;
  set_contents(folder / "m.notes", "mine");
  write_all(folder / "m-1", {{"x", Tensor()}});
  std::uint64_t seed = 0;
  for (const int shards : {4, 4, 1, 1}) {
    const Tensors tensors = {{"x", random_tensor(DType::kInt64, {5}, ++seed)}};
    EXPECT_EQ(read_all(write_all(folder / "m", tensors, {.shards = shards})), tensors);
    EXPECT_EQ(folder.names().size(), shards + 4);
  }
  EXPECT_THAT(folder.names(), testing::ElementsAre("m-1.data-00000-of-00001", "m-1.index", "m.data-00000-of-00001",
                                                   "m.index", "m.notes"));
}

TEST(Writer, MakesMissingFolders) {
  const TemporaryFolder folder;
  const Tensors tensors = {{"x", random_tensor(DType::kBool, {})}};
  EXPECT_EQ(read_all(write_all(folder / "a/b[1]/ü m", tensors)), tensors);
}

TEST(Writer, AFailingProducerLeavesTheOldCheckpoint) {
  const TemporaryFolder folder;
  const Tensors before = {{"x", random_tensor(DType::kInt8, {3})}};
  write_all(folder / "m", before);
  Writer writer(folder / "m", {.io = {.threads = 4}});
  writer.add("x", StreamedTensor{DType::kInt8, {1 << 23}, [](const Slice& part, const MutableTensorView& out) {
                                   if (part[0].start >= 1 << 22) {
                                     throw std::out_of_range("no more");
                                   }
                                   std::fill_n(static_cast<char*>(out.data), out.shape[0], 1);
                                 }});
  EXPECT_THROW(writer.commit(), std::out_of_range);
  EXPECT_EQ(read_all(folder / "m"), before);
  EXPECT_EQ(folder.names().size(), 2);
}

}  // namespace
}  // namespace tensorkeep::test
