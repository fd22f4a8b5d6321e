#include "tensorkeep/reader.h"

#include <gmock/gmock.h>

#include <filesystem>

#include "checkpoint/open_checkpoint.h"
#include "formats/v2/bundle.h"
#include "support/fixtures.h"
#include "tensor/copy.h"

namespace tensorkeep::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

class ReaderTest : public testing::Test {
 protected:
  ReaderTest() { write_all(prefix, {{"table", table}}, {.durable = false}); }

  void damage_last_row() const {
    std::string bytes = contents_of(data);
    bytes.back() ^= 1;
    set_contents(data, bytes);
  }

  /// Leaves the table with one checksum, as TensorFlow writes it.
  void drop_chunk_checksums() const {
    format::Piece piece = OpenCheckpoint::of(Reader::open(prefix)).source().catalogue().pieces(0)[0];
    ASSERT_FALSE(piece.checksums.chunks.empty());
    piece.checksums.chunks.clear();
    const format::BundleEntry entry{"table", table.dtype(), &table.shape(), nullptr, piece};
    set_contents(prefix + ".index", format::encode_bundle_index({1}, {&entry, 1}));
  }

  Tensor rows(const Box& box) const { return Tensor::copy_of(subview(table.view(), box)); }

  const TemporaryFolder folder;
  const std::string prefix = folder / "m";
  const std::string data = prefix + ".data-00000-of-00001";
  const Tensor table = random_tensor(DType::kFloat32, {1280, 1024});
  const Box first_rows = {{0, 3}, {0, 1024}};
  const Box last_row = {{1279, 1}, {0, 1024}};
};

TEST_F(ReaderTest, APartialReadChecksJustTheChunksThatItTouches) {
  damage_last_row();
  const Reader reader = Reader::open(prefix);
  EXPECT_EQ(reader.read("table", first_rows), rows(first_rows));
  EXPECT_THAT([&] { reader.read("table", last_row); },
              ThrowsMessage<CorruptError>(AllOf(HasSubstr(data), HasSubstr("'table'"), HasSubstr("checksum"))));
  const ReadRequest whole{"table"};
  EXPECT_THROW(reader.check({&whole, 1}), CorruptError);
  EXPECT_THROW(reader.map_many({&whole, 1}), CorruptError);
}

TEST_F(ReaderTest, WithOneChecksumAPartialReadChecksTheWholePieceUnlessDeclined) {
  drop_chunk_checksums();
  const Reader sound = Reader::open(prefix);
  EXPECT_EQ(sound.read("table", first_rows), rows(first_rows));
  EXPECT_EQ(sound.read("table", last_row), rows(last_row));

  damage_last_row();
  EXPECT_THROW(Reader::open(prefix).read("table", first_rows), CorruptError);
  const Reader trusting = Reader::open(prefix, {.verify_partial_reads = false});
  EXPECT_EQ(trusting.read("table", first_rows), rows(first_rows));
  EXPECT_THROW(trusting.read("table"), CorruptError);
}

TEST_F(ReaderTest, ACutOrMissingShardNamesFileTensorAndCause) {
  std::filesystem::resize_file(data, 1000);
  EXPECT_THAT([&] { Reader::open(prefix).read("table"); },
              ThrowsMessage<CorruptError>(AllOf(HasSubstr(data), HasSubstr("'table'"), HasSubstr("only 1000"))));
  std::filesystem::remove(data);
  const Reader reader = Reader::open(prefix);
  EXPECT_EQ(reader.info("table").shape, table.shape());
  EXPECT_THAT([&] { reader.read("table"); },
              ThrowsMessage<NotFoundError>(AllOf(HasSubstr(data), HasSubstr("'table'"))));
}

TEST_F(ReaderTest, WrongRequestsAreToldApart) {
  const Reader reader = Reader::open(prefix);
  EXPECT_THAT([&] { reader.read("tables"); }, ThrowsMessage<NotFoundError>(HasSubstr("did you mean 'table'")));
  EXPECT_THROW(reader.read("table", {{1279, 2}, {}}), InvalidArgumentError);
  EXPECT_THROW(reader.read("table", {{0, 1}}), InvalidArgumentError);
  EXPECT_THROW(reader.read_into("table", Tensor(DType::kInt32, table.shape()).mutable_view()), MismatchError);
  EXPECT_THROW(reader.read_into("table", Tensor(DType::kFloat32, {1024, 1280}).mutable_view()), MismatchError);
  EXPECT_EQ(reader.read("table", {{5, 0}, {}}).shape(), (Shape{0, 1024}));
}

TEST_F(ReaderTest, NothingIsFilledUnlessEveryRequestFits) {
  Tensor good(DType::kFloat32, {3, 1024});
  Tensor bad(DType::kFloat32, {2});
  const std::vector<ReadRequest> requests = {{"table", first_rows}, {"table"}};
  const std::vector<MutableTensorView> outs = {good.mutable_view(), bad.mutable_view()};
  EXPECT_THROW(Reader::open(prefix).read_many_into(requests, outs), MismatchError);
  EXPECT_EQ(good, Tensor(DType::kFloat32, {3, 1024}));
}

TEST_F(ReaderTest, AMappingOutlivesItsReaderAndAnOverwrite) {
  const ReadRequest whole{"table"};
  const MappedTensor mapped = Reader::open(prefix).map_many({&whole, 1})[0];
  write_all(prefix, {{"table", Tensor(DType::kFloat32, table.shape())}}, {.durable = false});
  EXPECT_EQ(Tensor::copy_of(mapped.view), table);
}

TEST_F(ReaderTest, AHoleIsAnErrorOnlyWhereItIsRead) {
  const std::vector<float> values = {1, 2};
  Writer writer(prefix, {.durable = false, .allow_holes = true});
  writer.add("x", view_of(values), {ShapeAndSlice::parse("6 0,2")});
  writer.add("x", view_of(values), {ShapeAndSlice::parse("6 4,2")});
  const Reader reader = Reader::open(writer.commit());
  EXPECT_EQ(reader.read("x", {{4, 2}}), tensor_of(values, {2}));
  EXPECT_THAT([&] { reader.read("x", {{1, 4}}); }, ThrowsMessage<CorruptError>(HasSubstr("[2:4]")));
  EXPECT_THROW(reader.read("x"), CorruptError);
}

TEST_F(ReaderTest, ThrowingFromProgressCancels) {
  struct Cancelled {};
  const IoOptions io{.threads = 1, .progress = [](std::uint64_t, std::uint64_t) { throw Cancelled(); }};
  EXPECT_THROW(Reader::open(prefix, {io}).read("table"), Cancelled);
  EXPECT_THROW(write_all(prefix, {{"other", table}}, {io}), Cancelled);
  EXPECT_EQ(read_all(prefix).at("table"), table);
  EXPECT_THAT(folder.names(), testing::ElementsAre("m.data-00000-of-00001", "m.index"));
}

}  // namespace
}  // namespace tensorkeep::test
