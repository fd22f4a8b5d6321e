#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>

#include "core/crc32c.h"
#include "core/parallel.h"
#include "core/text.h"
#include "support/fixtures.h"

namespace tensorkeep::test {
namespace {

TEST(Crc32c, MatchesTheStandardCheckValue) {
  EXPECT_EQ(crc32c("123456789"), 0xE3069283);
  EXPECT_EQ(crc32c("6789", crc32c("12345")), 0xE3069283);
  EXPECT_EQ(mask_crc(0xE3069283), 0xC78AB0E5);
  EXPECT_EQ(unmask_crc(0xC78AB0E5), 0xE3069283);
}

TEST(Crc32c, CombinesAtEverySplit) {
  const Tensor noise = random_tensor(DType::kUInt8, {300});
  const std::string_view bytes(static_cast<const char*>(noise.data()), 300);
  for (std::size_t split = 0; split <= bytes.size(); ++split) {
    EXPECT_EQ(crc32c_combine(crc32c(bytes.substr(0, split)), crc32c(bytes.substr(split)), bytes.size() - split),
              crc32c(bytes));
  }
}

TEST(Crc32c, OfAMiddlePartFollowsFromTheRest) {
  EXPECT_EQ(crc32c_between(crc32c("123456789"), crc32c("12"), 4, "789"), crc32c("3456"));
}

TEST(Crc32c, TakesMoreThanTwoGibibytesAtOnce) {
  // Fresh pages read as zeros and take no memory.
  constexpr std::size_t kPart = std::size_t{1} << 20U;
  constexpr std::size_t kParts = 2049;
  const std::shared_ptr<char> zeros = allocate_bytes(kPart * kParts);
  const std::uint32_t of_one = crc32c({zeros.get(), kPart});
  std::uint32_t expected = 0;
  for (std::size_t part = 0; part < kParts; ++part) {
    expected = crc32c_combine(expected, of_one, kPart);
  }
  EXPECT_EQ(crc32c({zeros.get(), kPart * kParts}), expected);
}

TEST(ShapeAndSlice, ParsesAndPrints) {
  const ShapeAndSlice parsed = ShapeAndSlice::parse("4 6 1,2:-");
  EXPECT_EQ(parsed, (ShapeAndSlice{{4, 6}, {{1, 2}, {}}}));
  EXPECT_EQ(parsed.to_string(), "4 6 1,2:-");
  EXPECT_EQ(ShapeAndSlice::parse("4 6 1,,2::-:"), parsed);
  EXPECT_EQ(ShapeAndSlice::parse(""), ShapeAndSlice());
  EXPECT_EQ(ShapeAndSlice().to_string(), "");
}

TEST(ShapeAndSlice, RefusesWhatIsMalformedOrOutside) {
  for (const char* text : {"4", "4 3", "4 a,b", "4 -1,2", "4 1,0", "4 3,2", "4 3 0,2", "4  0,2", "4 0,2 ",
                           "4 :", "-4 -", "4 0,1,2", "4 9223372036854775807,2", "99999999999999999999 -"}) {
    EXPECT_THROW(ShapeAndSlice::parse(text), InvalidArgumentError) << text;
  }
}

TEST(Text, ANameCannotDriveATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\n\xff\xc2\x9b größe"), R"(a\x1b[2J\x0a\xff\xc2\x9b größe)");
  EXPECT_STREQ(Error("one\x07\ntwo").what(), "one\\x07\ntwo");
}

TEST(Text, ErrorsLeaveCredentialsOut) {
  EXPECT_STREQ(Error("https://me:secret@host/a.index?Signature=abc: it failed").what(),
               "https://host/a.index: it failed");
  EXPECT_STREQ(Error("s3://bucket/m-?????"
                     "-of-00002: absent")
                   .what(),
               "s3://bucket/m-?????"
               "-of-00002: absent");
}

TEST(Text, SuggestsOnlyNearNames) {
  const std::vector<std::string_view> names = {"dense/kernel", "global_step", "net/w/.ATTRIBUTES/VARIABLE_VALUE"};
  EXPECT_EQ(suggest_names("dense/kernal", names), "; did you mean 'dense/kernel'?");
  EXPECT_EQ(suggest_names("net/w", names), "; did you mean 'net/w/.ATTRIBUTES/VARIABLE_VALUE'?");
  EXPECT_EQ(suggest_names("zebra", names), "");
}

TEST(Parallel, RunsEveryTaskOnce) {
  std::vector<std::atomic<int>> runs(1000);
  parallel_for(runs.size(), 4, [&](std::size_t index, Scratch&) { ++runs[index]; });
  EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), 1000);
}

TEST(Parallel, ReportsTheFirstFailingTask) {
  try {
    parallel_for(1000, 4, [](std::size_t index, Scratch&) {
      if (index >= 17) {
        throw Error(std::to_string(index));
      }
    });
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "17");
  }
}

TEST(Parallel, ACallerWithNothingLeftToDoCanStillCancel) {
  struct Cancelled {};
  Progress progress({.progress = [](std::uint64_t, std::uint64_t) { throw Cancelled(); }}, 1);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<bool> helper_is_at_work = false;
  const auto task = [&](std::size_t, Scratch&) {
    while (std::this_thread::get_id() != caller) {
      helper_is_at_work = true;
      progress.advance(0);
    }
    while (!helper_is_at_work) {
      std::this_thread::yield();
    }
  };
  EXPECT_THROW(parallel_for(2, 2, task), Cancelled);
}

}  // namespace
}  // namespace tensorkeep::test
