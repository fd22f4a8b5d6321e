#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "objects/object_tensors.h"
#include "support/fixtures.h"
#include "tensor/copy.h"
#include "tensorkeep/checkpoint_manager.h"
#include "tensorkeep/saver.h"

namespace tensorkeep::train {
namespace {

TEST(RestoreOptions, AManagerResumesStrictlyAroundWhatIsExcludedAndCastsTheRest) {
  const test::TemporaryFolder folder;
  std::map<std::string, std::vector<double>> saved{{"body", {1.5, 2.5}}, {"head", {3}}, {"old", {4}}};
  CheckpointManager(Checkpoint({{"net", saved}}), folder.path()).save();

  std::map<std::string, std::vector<float>> live{{"body", {0, 0}}, {"head", {7, 7}}};
  const auto before = live;
  CheckpointManager manager(Checkpoint({{"net", live}}), folder.path());
  EXPECT_THROW(manager.restore_or_initialize({.strict = true, .exclude = {"net/(head|old)"}}), MismatchError);
  EXPECT_THROW(manager.restore_or_initialize({.strict = true, .exclude = {"net/head"}, .cast = true}), MismatchError);
  EXPECT_EQ(live, before);
  manager.restore_or_initialize({.strict = true, .exclude = {"net/(head|old)"}, .cast = true});
  EXPECT_EQ(live, (decltype(live){{"body", {1.5, 2.5}}, {"head", {7, 7}}}));
  manager.restore_status()->assert_consumed();
}

TEST(RestoreOptions, OneVariableTakesTwoStoredOnesOnlyIfTheyAreEqual) {
  const test::TemporaryFolder folder;
  std::vector<int> first(3'000'000, 1);
  std::vector<int> second = first;
  std::vector<int> tied(first.size());
  Checkpoint source({{"a", first}, {"b", second}});
  Checkpoint target({{"a", tied}, {"b", tied}});
  second.back() = 2;
  EXPECT_THROW(target.read(source.write(folder / "c")), MismatchError);
  EXPECT_EQ(tied[0], 0);
  second.back() = 1;
  target.read(source.write(folder / "c")).assert_consumed();
  EXPECT_EQ(tied, first);
}

TEST(SaveMetadata, IsStoredOnlyIfGivenAndMustBeJson) {
  const test::TemporaryFolder folder;
  int value = 0;
  CheckpointManager manager(Checkpoint({{"value", value}}), folder.path());
  EXPECT_EQ(Reader::open(manager.save().value()).find(kMetadataKey), nullptr);
  const std::string path = manager.save({.metadata = R"({"commit": "abc"})"}).value();
  EXPECT_EQ(Reader::open(path).read(kMetadataKey).values<std::string>()[0], R"({"commit": "abc"})");
  EXPECT_THROW(manager.save({.metadata = "{commit"}), InvalidArgumentError);
  EXPECT_EQ(manager.restore_or_initialize({.strict = true}), path);
}

/// A device whose memory is a Tensor that the engine is never shown.
class HiddenTensor : public DeviceMemory {
 public:
  explicit HiddenTensor(Tensor values) : values_(std::move(values)) {}

  void copy_out(const Box& box, const MutableTensorView& out) const override {
    EXPECT_LE(byte_size(out.dtype, out.shape), kDeviceTileBytes);
    copy_elements(subview(values_.view(), box), out);
  }

  void copy_in(const Box& box, const TensorView& in) const override {
    EXPECT_LE(byte_size(in.dtype, in.shape), kDeviceTileBytes);
    copy_elements(in, subview(values_.mutable_view(), box));
  }

 private:
  mutable Tensor values_;
};

TEST(DeviceMemory, AVariableOnADeviceIsSavedAndRestoredInTilesAndMayBeReshaped) {
  const test::TemporaryFolder folder;
  const auto saver_of = [](const Tensor& values) {
    const Variable variable("w", MutableTensorView{values.dtype(), values.shape()},
                            {.device_memory = std::make_shared<HiddenTensor>(values)});
    return Saver({variable}, {.io = {.threads = 3}, .reshape = true});
  };
  const Tensor saved = test::random_tensor(DType::kInt32, {3, 1100, 1000});
  const std::string path = saver_of(saved).save(folder / "model").value();
  EXPECT_EQ(Reader::open(path).read("w"), saved);
  for (const Shape& shape : {saved.shape(), Shape{3300, 1000}}) {
    const Tensor restored(DType::kInt32, shape);
    saver_of(restored).restore(path);
    EXPECT_TRUE(std::ranges::equal(restored.values<std::int32_t>(), saved.values<std::int32_t>()));
  }
}

}  // namespace
}  // namespace tensorkeep::train
