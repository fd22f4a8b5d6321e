#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <thread>

#include "support/fixtures.h"
#include "support/generators.h"
#include "tensor/copy.h"

namespace tensorkeep::test {
namespace {

StreamedTensor streamed_from(const TensorView& view) {
  return {view.dtype, view.shape,
          [view](const Slice& part, const MutableTensorView& out) { copy_elements(subview(view, part), out); }};
}

/// Stores `tensor` in random slices over random shards, each from memory or streamed, and reads random boxes of it.
void check_slice_assembly(const Tensor& tensor) {
  const TemporaryFolder folder;
  Writer writer(folder / "m", {.io = {.threads = 3}, .shards = static_cast<int>(any_between(1, 4)), .durable = false});
  for (const Box& box : any_partition(whole_box(tensor.shape()))) {
    if (any_between(0, 1) == 0) {
      writer.add("x", subview(tensor.view(), box), {{tensor.shape(), box}});
    } else {
      writer.add("x", streamed_from(subview(tensor.view(), box)), {{tensor.shape(), box}});
    }
  }
  const Reader reader = Reader::open(writer.commit(), {.io = {.threads = 3}});
  RC_ASSERT(reader.read("x") == tensor);

  const Box box = any_box(tensor.shape());
  const Tensor expected = Tensor::copy_of(subview(tensor.view(), box));
  RC_ASSERT(reader.read("x", box) == expected);
  Tensor canvas(tensor.dtype(), tensor.shape());
  reader.read_into("x", subview(canvas.mutable_view(), box), box);
  RC_ASSERT(Tensor::copy_of(subview(canvas.view(), box)) == expected);
}

RC_GTEST_PROP(RoundTrip, AnyBoxOfAnySlicingOfAnyDType, ()) {
  check_slice_assembly(random_tensor(any_dtype(), any_shape(9)));
}

TEST(RoundTrip, AnyBoxOfPiecesOfManyChunksOnSeveralThreads) {
  for (const Tensor& tensor :
       {random_tensor(DType::kFloat64, {37, 101, 331}), random_tensor(DType::kString, {500, 400})}) {
    rc::detail::TestParams params = rc::detail::configuration().testParams;
    params.maxSuccess = 6;
    const auto result =
        rc::detail::checkTestable([&] { check_slice_assembly(tensor); }, rc::detail::TestMetadata(), params);
    EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << tensor;
  }
}

TEST(RoundTrip, ChunksAreChecksummedWhereverTheyFallAmongTheWrites) {
  constexpr std::int64_t kChunk = 256 << 10;
  const TemporaryFolder folder;
  for (const std::int64_t lead : {std::int64_t{0}, std::int64_t{1}, kChunk, 2 * kChunk - 1}) {
    Tensors tensors = {{"a", random_tensor(DType::kInt8, {lead})}};
    for (const std::int64_t size : {kChunk / 4, kChunk - 1, kChunk, kChunk + 1, 3 * kChunk, 16 * kChunk + 1}) {
      tensors.emplace("b" + std::to_string(size), random_tensor(DType::kInt8, {size}));
    }
    EXPECT_EQ(read_all(write_all(folder / "m", tensors, {.durable = false})), tensors) << lead;
  }
}

RC_GTEST_PROP(RoundTrip, NoShardIsLargerThanAsked, ()) {
  const TemporaryFolder folder;
  const Tensors tensors = {{"a", random_tensor(DType::kFloat32, any_shape(5))},
                           {"b", random_tensor(DType::kInt8, any_shape(5))},
                           {"empty", Tensor(DType::kInt64, {3, 0})}};
  const std::uint64_t limit = any_between(4, 200);
  RC_ASSERT(read_all(write_all(folder / "m", tensors, {.max_shard_bytes = limit, .durable = false})) == tensors);
  for (const std::string& name : folder.names()) {
    RC_ASSERT(name == "m.index" || contents_of(folder / name).size() <= limit);
  }
}

TEST(RoundTrip, ConcurrentReadersShareOneReader) {
  const TemporaryFolder folder;
  const Tensors tensors = {{"large", random_tensor(DType::kInt32, {1500, 1000})},
                           {"text", random_tensor(DType::kString, {50})}};
  for (const Format format : {Format::kV2, Format::kV1}) {
    const Reader reader =
        Reader::open(write_all(folder / format_name(format), tensors, {.format = format, .durable = false}));
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        const Box rows = {{thread * 300, 400}, {7, 900}};
        EXPECT_EQ(reader.read("large", rows), Tensor::copy_of(subview(tensors.at("large").view(), rows)));
        EXPECT_EQ(reader.read("text"), tensors.at("text"));
      });
    }
  }
}

}  // namespace
}  // namespace tensorkeep::test
