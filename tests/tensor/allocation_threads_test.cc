#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "core/parallel.h"
#include "platform/pages.h"
#include "tensor/allocation.h"

namespace tensorkeep::test {
namespace {

/// Tensors from one byte to several huge pages, each filled with a byte that is not zero.
std::vector<Tensor> marked_tensors(std::mt19937& random) {
  std::vector<TensorType> types;
  for (int index = 0; index < 400; ++index) {
    const int most = index % 100 == 50 ? 6'000'000 : index % 3 == 0 ? 100'000 : 3000;
    types.push_back({DType::kUInt8, {std::uniform_int_distribution(0, most)(random)}});
  }
  std::vector<Tensor> tensors = allocate_tensors(std::move(types));
  for (Tensor& tensor : tensors) {
    std::memset(tensor.data(), 9, tensor.shape()[0]);
  }
  return tensors;
}

TEST(TensorsOfOneBlock, KeepTheirValuesInWhateverOrderTheOthersAreDropped) {
  std::mt19937 random(1);
  const std::string nines(6'000'000, 9);
  for (int round = 0; round < 6; ++round) {
    std::vector<Tensor> tensors = marked_tensors(random);
    std::vector<std::size_t> order(tensors.size());
    std::iota(order.begin(), order.end(), 0);
    round == 0 ? std::reverse(order.begin(), order.end())
               : std::shuffle(order.begin() + 50 * round, order.end(), random);
    parallel_for(order.size(), 1 + round % 3, [&](std::size_t turn, Scratch&) {
      const Tensor tensor = std::exchange(tensors[order[turn]], {});
      EXPECT_EQ(std::memcmp(tensor.data(), nines.data(), tensor.shape()[0]), 0);
    });
  }
}

TEST(TensorsOfOneBlock, GiveBackTheirPagesAndThenTheirAddresses) {
  constexpr std::int64_t kCount = 8192;
  constexpr std::int64_t kBytes = 1024;
  std::vector<Tensor> tensors = allocate_tensors(std::vector<TensorType>(kCount, {DType::kUInt8, {kBytes}}));
  char* start = static_cast<char*>(tensors[0].data());
  std::memset(start, 9, kCount * kBytes);
  const Tensor kept = tensors[5];
  tensors.clear();

  std::vector<unsigned char> resident(kHugePageBytes / page_size());
  ASSERT_EQ(mincore(start, kHugePageBytes, resident.data()), 0);
  EXPECT_LE(std::ranges::count(resident, 1) * page_size(), kHugePageBytes / 4);
  for (std::size_t offset = kHugePageBytes; offset < kCount * kBytes; offset += kHugePageBytes) {
    EXPECT_EQ(mincore(start + offset, page_size(), resident.data()), -1) << offset;
  }
  EXPECT_EQ(std::ranges::count(kept.values<std::uint8_t>(), 9), kBytes);
}

}  // namespace
}  // namespace tensorkeep::test
