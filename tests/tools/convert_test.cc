#include "tensorkeep/convert.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <complex>
#include <limits>

#include "support/fixtures.h"
#include "tensor/cast.h"
#include "tools/convert/rules.h"

namespace tensorkeep::test {
namespace {

/// The bits of the result, and how many values were lost.
template <typename Bits, typename From>
std::pair<Bits, std::size_t> cast_one(From value, DType to) {
  Bits bits{};
  const std::size_t lost = cast_elements(dtype_of<From>(), &value, to, &bits, 1);
  return {bits, lost};
}

TEST(Cast, AValueJustPastATieIsNotRoundedTwice) {
  EXPECT_EQ(cast_one<std::uint16_t>(1 + 0x1p-8, DType::kBFloat16).first, 0x3f80);
  EXPECT_EQ(cast_one<std::uint16_t>(1 + 0x1p-8 + 0x1p-50, DType::kBFloat16).first, 0x3f81);
  EXPECT_EQ(cast_one<std::uint16_t>(0x1p-25 + 0x1p-70, DType::kFloat16).first, 1);
  EXPECT_EQ(cast_one<std::uint16_t>((1L << 62) + (1L << 54) + 1, DType::kBFloat16).first, 0x5e81);
  EXPECT_EQ(cast_one<float>((1UL << 63) + (1UL << 39) + 1, DType::kFloat32).first, 0x1p63F + 0x1p40F);
}

TEST(Cast, WhatTheTargetCannotExpressIsCounted) {
  constexpr std::size_t kLost = 1;
  constexpr std::size_t kKept = 0;
  const float infinity = std::numeric_limits<float>::infinity();
  EXPECT_EQ(cast_one<std::uint16_t>(65519.0F, DType::kFloat16), std::pair(std::uint16_t{0x7bff}, kKept));
  EXPECT_EQ(cast_one<std::uint16_t>(65520.0F, DType::kFloat16), std::pair(std::uint16_t{0x7c00}, kLost));
  EXPECT_EQ(cast_one<std::uint16_t>(infinity, DType::kFloat16), std::pair(std::uint16_t{0x7c00}, kKept));
  EXPECT_EQ(cast_one<std::uint16_t>(1e300, DType::kBFloat16), std::pair(std::uint16_t{0x7f80}, kLost));
  EXPECT_EQ(cast_one<float>(1e300, DType::kFloat32), std::pair(infinity, kLost));
  EXPECT_EQ(cast_one<std::uint8_t>(infinity, DType::kFloat8E4M3Fn), std::pair(std::uint8_t{0x7f}, kLost));
  EXPECT_EQ(cast_one<std::int64_t>(0x1p63, DType::kInt64), std::pair(std::numeric_limits<std::int64_t>::max(), kLost));
  EXPECT_EQ(cast_one<std::uint8_t>(-1, DType::kUInt8), std::pair(std::uint8_t{0}, kLost));
  EXPECT_EQ(cast_one<std::uint8_t>(-1, DType::kInt4), std::pair(std::uint8_t{0x0f}, kKept));
  EXPECT_EQ(cast_one<int>(std::nan(""), DType::kInt32), std::pair(0, kLost));
  EXPECT_EQ(cast_one<float>(std::complex<float>(2, 1), DType::kFloat32), std::pair(2.0F, kLost));
  EXPECT_THROW(cast_one<int>(1, DType::kString), UnsupportedError);
}

TEST(Rules, AQuotedNameStandsForJustItself) {
  for (const char* name :
       {"a b\t", "#a", "{n}", "}{", "a|b", "\\d\\", "->", "<->", "(drop)", "(none)", "optional", "é,ü"}) {
    const std::string word = quote_rule_name(name);
    const std::vector<Rule> rules = parse_rules(fmt::format("{0} -> {0} | zeros", word), "test", false);
    EXPECT_TRUE(rules.at(0).match(0, name)) << word;
    EXPECT_EQ(rules.at(0).targets.at(0).fill({}), name);
  }
  EXPECT_THROW(quote_rule_name("a\nb"), InvalidArgumentError);
}

TEST(Convert, TheLibraryCallWritesAndReportsEveryTensor) {
  const TemporaryFolder folder;
  write_all(folder / "old",
            {{"w", tensor_of<float>({1, 2, 3, 4, 5, 6}, {2, 3})}, {"w/Adam", random_tensor(DType::kFloat32, {2, 3})}});
  const Conversion conversion = convert(
      folder / "old", folder / "new.safetensors",
      {.strip_optimizer = true, .rename = {{"(w)", R"(dense.\1)"}}, .transpose = {"w"}, .cast = DType::kFloat64});

  EXPECT_EQ(read_all(conversion.path), (Tensors{{"dense.w", tensor_of<double>({1, 4, 2, 5, 3, 6}, {3, 2})}}));
  ASSERT_EQ(conversion.written.size(), 1);
  EXPECT_EQ(conversion.written[0].steps, "cast float64, transpose");
  ASSERT_EQ(conversion.left_out.size(), 1);
  EXPECT_EQ(conversion.left_out[0].name, "w/Adam");
}

TEST(Convert, CancellingLeavesNothingBehind) {
  const TemporaryFolder source;
  const TemporaryFolder folder;
  write_all(source / "old", {{"w", random_tensor(DType::kFloat32, {4})}});
  const IoOptions cancel{.progress = [](std::uint64_t, std::uint64_t) { throw std::logic_error("cancelled"); }};
  for (const char* name : {"new", "new.safetensors", "new.safetensors.index.json", "new.npz"}) {
    EXPECT_THROW(convert(source / "old", folder / name, {.io = cancel}), std::logic_error) << name;
    EXPECT_EQ(folder.names(), std::vector<std::string>());
  }
}

}  // namespace
}  // namespace tensorkeep::test
