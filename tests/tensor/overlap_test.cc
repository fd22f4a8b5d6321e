#include "tensor/overlap.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>

#include "support/generators.h"
#include "tensor/allocation.h"
#include "tensor/copy.h"

namespace tensorkeep::test {
namespace {

RC_GTEST_PROP(SharingGroups, HoldEveryTwoViewsThatShareAByte, ()) {
  std::vector<char> memory(2048);
  std::vector<MutableTensorView> views(any_between(1, 4));
  for (MutableTensorView& view : views) {
    view = {any_between(0, 1) == 0 ? DType::kUInt8 : DType::kInt16, any_shape(3), &memory[any_between(1000, 1040)]};
    for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
      view.strides.push_back(*rc::gen::element(-16, -2, 0, 1, 2, 4, 16, 16, 64));
    }
  }
  std::map<std::size_t, std::size_t> group_of;
  for (const std::vector<std::size_t>& group : find_sharing_groups(views)) {
    std::ranges::for_each(group, [&](std::size_t member) { group_of[member] = group[0]; });
  }
  std::map<const char*, std::size_t> user_of;
  for (std::size_t view = 0; view < views.size(); ++view) {
    for (std::int64_t element = 0; element < element_count(views[view].shape); ++element) {
      for (std::size_t byte = 0; byte < element_size(views[view].dtype); ++byte) {
        const auto [user, is_new] = user_of.emplace(address_of_element(views[view], element) + byte, view);
        RC_ASSERT(is_new || (group_of.contains(view) && group_of[view] == group_of.at(user->second)));
      }
    }
  }
}

TEST(SharingGroups, LeaveOutTheBlocksOfAGrid) {
  Tensor whole = allocate_tensor(DType::kFloat32, {4, 6, 8});
  std::vector<MutableTensorView> blocks;
  blocks.reserve(25);
  for (int block = 0; block < 24; ++block) {
    blocks.push_back(subview(whole.mutable_view(), {{block % 2 * 2, 2}, {block / 2 % 3 * 2, 2}, {block / 6 * 2, 2}}));
  }
  EXPECT_TRUE(find_sharing_groups(blocks).empty());
  blocks.push_back(blocks[7]);
  EXPECT_EQ(find_sharing_groups(blocks), (std::vector<std::vector<std::size_t>>{{7, 24}}));
}

}  // namespace
}  // namespace tensorkeep::test
