#include "platform/numbers.h"

#include <gtest/gtest.h>

#include <bit>
#include <cstdint>

namespace tensorkeep {
namespace {

TEST(ParseDouble, AgreesWithFromChars) {
  for (const std::string_view text :
       {"",     "0",         "-0",       "1.5", ".5",    "5.",     "1e+3",   "1E-3f",
        "1e",   "+1",        " 1",       "1 2", "1,5",   "-",      "--1",    "0x10",
        "inf",  "-Infinity", "infinite", "nan", "1e999", "1e-999", "5e-324", "9007199254740993",
        "0.1\n"}) {
    SCOPED_TRACE(text);
    double expected = 7;
    double found = 7;
    const std::from_chars_result theirs = std::from_chars(text.data(), text.data() + text.size(), expected);
    const std::from_chars_result ours = parse_double(text, found);
    EXPECT_EQ(ours.ptr - text.data(), theirs.ptr - text.data());
    EXPECT_EQ(ours.ec, theirs.ec);
    EXPECT_EQ(std::bit_cast<std::uint64_t>(found), std::bit_cast<std::uint64_t>(expected));
  }
}

}  // namespace
}  // namespace tensorkeep
