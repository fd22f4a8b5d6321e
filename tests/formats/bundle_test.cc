#include "formats/v2/bundle.h"

#include <gtest/gtest.h>

#include <functional>

#include "codec/wire.h"
#include "core/crc32c.h"
#include "engine/read/file_table.h"
#include "support/fixtures.h"

namespace tensorkeep::test {
namespace {

using std::string_literals::operator""s;  // NOLINT(misc-unused-using-decls)

TEST(SliceKey, OrdersNumbersAsTensorFlowDoes) {
  const std::map<std::int64_t, std::string> spelled = {{-1, "\x7f"},
                                                       {63, "\xbf"},
                                                       {64, "\xc0\x40"},
                                                       {8192, "\xe0\x20\0"s},
                                                       {1LL << 48, "\xff\x01\0\0\0\0\0\0"s},
                                                       {1LL << 62, "\xff\xc0\x40\0\0\0\0\0\0\0"s}};
  for (const auto& [length, bytes] : spelled) {
    EXPECT_EQ(format::slice_key("w", {{0, length}}), "\0w\0\1\1\1\x80"s + bytes) << length;
  }
  EXPECT_EQ(format::slice_key("\0\xff"s, {}), "\0\0\xff\xff\0\0\1\0"s);
}

/// A bundle of one data file whose index is made by hand.
class HandmadeBundle : public testing::Test {
 protected:
  Reader open(const std::string& data, const std::vector<format::BundleEntry>& entries, bool big_endian = false) {
    set_contents(folder / "m.data-00000-of-00001", data);
    set_contents(folder / "m.index", format::encode_bundle_index({1, big_endian}, entries));
    return Reader::open(folder / "m");
  }

  static format::Piece piece_of(const std::string& data) { return {.size = data.size(), .checksums = {crc32c(data)}}; }

  TemporaryFolder folder;
  const Shape pair = {2};
  const Shape four = {4};
  const std::string eight_bytes = "\0\0\0\1\0\0\0\2"s;
};

TEST_F(HandmadeBundle, BigEndianNumbersAreSwappedWholeAndInPart) {
  const Reader reader = open(eight_bytes, {{"x", DType::kInt32, &pair, nullptr, piece_of(eight_bytes)}}, true);
  EXPECT_EQ(reader.read("x"), tensor_of<std::int32_t>({1, 2}, {2}));
  EXPECT_EQ(reader.read("x", {{1, 1}}), tensor_of<std::int32_t>({2}, {1}));
  const ReadRequest whole{"x"};
  EXPECT_EQ(Tensor::copy_of(reader.map_many({&whole, 1})[0].view), reader.read("x"));
}

TEST_F(HandmadeBundle, AWrongEntrySpoilsOnlyItsOwnTensor) {
  const Shape huge = {1LL << 40, 1LL << 20};
  format::Piece far = piece_of(eight_bytes);
  far.offset = INT64_MAX - 2;
  const Reader reader = open(eight_bytes, {{"good", DType::kInt32, &pair, nullptr, piece_of(eight_bytes)},
                                           {"wrong size", DType::kInt32, &four, nullptr, piece_of(eight_bytes)},
                                           {"huge", DType::kUInt8, &huge, nullptr, {.size = 1ULL << 60}},
                                           {"huge strings", DType::kString, &huge, nullptr, piece_of(eight_bytes)},
                                           {"far", DType::kInt32, &pair, nullptr, far},
                                           {"future", static_cast<DType>(99), &pair, nullptr, piece_of(eight_bytes)}});
  EXPECT_EQ(reader.tensors().size(), 6);
  EXPECT_EQ(reader.read("good").shape(), pair);
  for (const char* name : {"wrong size", "huge", "huge strings", "far"}) {
    EXPECT_THROW(reader.read(name), CorruptError) << name;
  }
  EXPECT_THROW(reader.read("future"), UnsupportedError);
}

TEST_F(HandmadeBundle, OverlappingSlicesAreCorruptEvenOutsideTheRequest) {
  const Slice first = {{0, 2}};
  const Slice second = {{1, 2}};
  const Reader reader = open(eight_bytes, {{"x", DType::kInt32, &four, &first, piece_of(eight_bytes)},
                                           {"x", DType::kInt32, &four, &second, piece_of(eight_bytes)}});
  EXPECT_THROW(reader.read("x", {{0, 1}}), CorruptError);
}

TEST_F(HandmadeBundle, ChunkChecksumsThatDisagreeWithTheWholeOneAreIgnored) {
  format::Piece piece = piece_of(eight_bytes);
  piece.checksums.chunks = {crc32c("other")};
  EXPECT_NO_THROW(open(eight_bytes, {{"x", DType::kInt32, &pair, nullptr, piece}}).read("x"));
  piece.checksums = {crc32c("other"), {crc32c(eight_bytes)}};
  EXPECT_THROW(open(eight_bytes, {{"x", DType::kInt32, &pair, nullptr, piece}}).read("x"), CorruptError);
}

format::BundleIndex decode_with_header(const std::string& header) {
  std::string bytes;
  format::TableBuilder table([&](std::string_view more) { bytes += more; });
  table.add("", header);
  table.finish();
  return format::read_bundle_index(bytes.size(), ranges_of(bytes, 0));
}

TEST(BundleHeader, OnlyAVersionThatBarsUsIsRefused) {
  EXPECT_EQ(decode_with_header("\x08\x03").header.shards, 3);
  EXPECT_EQ(decode_with_header("\x08\x01\x1a\x02\x08\x09").header.shards, 1);
  EXPECT_THROW(decode_with_header("\x08\x01\x1a\x02\x10\x02"), UnsupportedError);
  EXPECT_THROW(decode_with_header("\x08\x01\x1a\x03\x1a\x01\x01"), UnsupportedError);
}

}  // namespace
}  // namespace tensorkeep::test
