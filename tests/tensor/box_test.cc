#include "tensor/box.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "support/fixtures.h"
#include "support/generators.h"
#include "tensor/copy.h"

namespace tensorkeep::test {
namespace {

/// The row-major positions in `box`, by brute force.
std::vector<std::int64_t> positions_in(const Box& box, const Shape& shape) {
  std::vector<std::int64_t> positions = {0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<std::int64_t> deeper;
    for (const std::int64_t position : positions) {
      for (std::int64_t index = 0; index < box[axis].length; ++index) {
        deeper.push_back(position * shape[axis] + box[axis].start + index);
      }
    }
    positions = std::move(deeper);
  }
  return positions;
}

RC_GTEST_PROP(Box, BoxesOfARunHoldExactlyItsPositionsInOrder, ()) {
  const Shape shape = any_shape(7);
  const std::int64_t first = any_between(0, element_count(shape) - 1);
  const std::int64_t count = any_between(1, element_count(shape) - first);
  const std::vector<Box> boxes = boxes_of_run(shape, first, count);
  RC_ASSERT(boxes.size() <= 2 * shape.size() + 1);
  std::int64_t next = first;
  for (const Box& box : boxes) {
    for (const std::int64_t position : positions_in(box, shape)) {
      RC_ASSERT(position == next);
      ++next;
    }
  }
  RC_ASSERT(next == first + count);
}

RC_GTEST_PROP(Box, TilesFollowEachOtherAndKeepToTheirSize, ()) {
  const Shape shape = any_shape(7);
  const std::int64_t most = any_between(1, 60);
  const Tiling tiles(shape, most);
  std::int64_t next = 0;
  for (std::int64_t tile = 0; tile < tiles.size(); ++tile) {
    RC_ASSERT(volume(tiles[tile]) <= most);
    RC_ASSERT(first_position(tiles[tile], shape) == next);
    next += volume(tiles[tile]);
    RC_ASSERT(end_position(tiles[tile], shape) == next);
  }
  RC_ASSERT(next == element_count(shape));
}

RC_GTEST_PROP(Box, AnOverlapIsFoundExactlyWhenThereIsOne, ()) {
  const Shape shape = any_shape(9);
  std::vector<Box> boxes = any_partition(whole_box(shape));
  RC_ASSERT(!find_overlap(boxes));
  boxes.insert(boxes.begin() + any_between(0, boxes.size()), any_box(shape));
  const auto [first, second] = find_overlap(boxes).value();
  RC_ASSERT(first != second);
  RC_ASSERT(intersect(boxes[first], boxes[second]).has_value());
}

TEST(Box, APinwheelHasNoOverlapThoughNoCutDividesIt) {
  const std::vector<Box> boxes = {
      {{0, 1}, {0, 2}}, {{0, 2}, {2, 1}}, {{2, 1}, {1, 2}}, {{1, 2}, {0, 1}}, {{1, 1}, {1, 1}}};
  EXPECT_FALSE(find_overlap(boxes));
  EXPECT_FALSE(find_hole(whole_box({3, 3}), boxes));
}

RC_GTEST_PROP(Box, TheHoleFoundIsTheBoxLeftOut, ()) {
  const Shape shape = any_shape(9);
  std::vector<Box> boxes = any_partition(whole_box(shape));
  RC_ASSERT(!find_hole(whole_box(shape), boxes));
  const Box removed = boxes.back();
  boxes.pop_back();
  RC_ASSERT(find_hole(whole_box(shape), boxes) == removed);
}

RC_GTEST_PROP(Copy, AnyOrderOfAxesAndAnyDirectionCopiesLogicalValues, ()) {
  const DType dtype = any_dtype();
  const Tensor source = random_tensor(dtype, any_shape(40));
  TensorView view = subview(source.view(), any_box(source.shape()));
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    const std::size_t other = any_between(0, axis);
    std::swap(view.shape[axis], view.shape[other]);
    std::swap(view.strides[axis], view.strides[other]);
    if (any_between(0, 3) == 0) {
      view.data = static_cast<const char*>(view.data) + (view.shape[axis] - 1) * view.strides[axis];
      view.strides[axis] = -view.strides[axis];
    }
  }
  const Tensor copy = Tensor::copy_of(view);
  const std::int64_t position = any_between(0, element_count(view.shape) - 1);
  const Box element = boxes_of_run(view.shape, position, 1)[0];
  RC_ASSERT(Tensor::copy_of({dtype, {}, subview(view, element).data}) ==
            Tensor::copy_of({dtype, {}, static_cast<const char*>(copy.data()) + position * element_size(dtype)}));
}

RC_GTEST_PROP(Copy, ATransposeMovesEveryElement, ()) {
  const std::int64_t height = any_between(1, 140);
  const std::int64_t width = any_between(1, 140);
  const Tensor source = random_tensor(DType::kInt32, {height, width});
  const Tensor turned = Tensor::copy_of({DType::kInt32, {width, height}, source.data(), {4, 4 * width}});
  std::vector<std::int32_t> expected(height * width);
  const std::span<const std::int32_t> values = source.values<std::int32_t>();
  for (std::int64_t position = 0; position < height * width; ++position) {
    expected[position % width * height + position / width] = values[position];
  }
  RC_ASSERT(turned == tensor_of(expected, {width, height}));
}

TEST(Copy, EachHalfOfAComplexNumberIsSwappedOnItsOwn) {
  const std::vector<std::uint8_t> big_endian = {0x3f, 0x80, 0, 0, 0x40, 0, 0, 0};
  const Tensor copy = Tensor::copy_of({DType::kComplex64, {}, big_endian.data(), {}, true});
  EXPECT_EQ(copy.values<std::complex<float>>()[0], std::complex<float>(1, 2));
}

}  // namespace
}  // namespace tensorkeep::test
