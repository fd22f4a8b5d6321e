#include <gmock/gmock.h>

#include <atomic>
#include <map>

#include "checkpoint/open_checkpoint.h"
#include "codec/wire.h"
#include "support/fixtures.h"

namespace tensorkeep::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Tensors three_tensors(std::uint64_t seed) {
  return {{"a", random_tensor(DType::kFloat32, {2, 3}, seed)},
          {"b/c", random_tensor(DType::kInt16, {5}, seed)},
          {"d", random_tensor(DType::kFloat64, {}, seed)}};
}

WriteOptions as_safetensors(int shards = 0, std::shared_ptr<Storage> storage = nullptr) {
  return {.io = {.storage = std::move(storage)}, .format = Format::kSafetensors, .shards = shards, .durable = false};
}

std::string safetensors_file(std::string_view json, std::size_t data_bytes) {
  std::string bytes;
  format::append_fixed(bytes, std::uint64_t{json.size()});
  return bytes.append(json).append(data_bytes, '\1');
}

/// Local files, with every change failing from some moment on, as for a process that died. As an object store, it takes
/// bytes only front to back and shows a file at `close`.
class DyingStorage : public Storage {
 public:
  DyingStorage(bool is_file_system, int steps) : is_file_system_(is_file_system), steps_(steps) {}

  StorageTraits traits() const override { return {.is_file_system = is_file_system_}; }
  std::optional<FileStatus> status(const std::string& path) override { return local_->status(path); }
  std::vector<std::string> list(const std::string& folder) override { return local_->list(folder); }
  std::unique_ptr<ReadableFile> open(const std::string& path) override { return local_->open(path); }

  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t size, bool durable) override {
    step();
    return std::make_unique<File>(*this, path, is_file_system_ ? local_->create(path, size, durable) : nullptr);
  }
  void remove(const std::string& path) override {
    step();
    local_->remove(path);
  }
  void rename(const std::string& from, const std::string& to) override {
    step();
    is_file_system_ ? local_->rename(from, to) : Storage::rename(from, to);
  }
  bool link(const std::string& from, const std::string& to) override {
    step();
    return is_file_system_ && local_->link(from, to);
  }

 private:
  class File : public WritableFile {
   public:
    File(DyingStorage& storage, std::string path, std::unique_ptr<WritableFile> local)
        : storage_(storage), path_(std::move(path)), local_(std::move(local)) {}

    void write(std::uint64_t offset, std::span<const char> bytes) override {
      storage_.step();
      if (local_) {
        local_->write(offset, bytes);
        return;
      }
      EXPECT_EQ(offset, upload_.size());
      upload_.append(bytes.begin(), bytes.end());
    }
    void close() override {
      storage_.step();
      local_ ? local_->close() : set_contents(path_, upload_);
    }

   private:
    DyingStorage& storage_;
    std::string path_;
    std::unique_ptr<WritableFile> local_;
    std::string upload_;
  };

  void step() {
    if (steps_-- <= 0) {
      throw IoError("the process is gone");
    }
  }

  std::shared_ptr<Storage> local_ = local_storage();
  bool is_file_system_;
  std::atomic<int> steps_;
};

/// Whether the checkpoint is refused. If it is not, it must be as it was and still have its checksums.
bool is_refused_or_unchanged(const std::string& path, const Tensors& expected) {
  try {
    EXPECT_EQ(read_all(path), expected);
    const Reader reader = Reader::open(path);
    EXPECT_TRUE(OpenCheckpoint::of(reader).source().catalogue().pieces(0)[0].checksums.whole.has_value());
    return false;
  } catch (const Error&) {
    return true;
  }
}

TEST(Safetensors, NoFlippedBitOrCutChangesWhatIsReadOrTurnsTheChecksOff) {
  for (const int shards : {0, 2}) {
    const TemporaryFolder folder;
    const Tensors tensors = three_tensors(1);
    const std::string path = write_all(folder / "m.safetensors", tensors, as_safetensors(shards));
    for (const std::string& name : folder.names()) {
      const std::string whole = contents_of(folder / name);
      // The index has spaces and a total that nothing depends on.
      const bool every_bit_counts = !name.ends_with(".json");
      for (std::size_t bit = 0; bit < whole.size() * 8; ++bit) {
        std::string damaged = whole;
        damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << (bit % 8)));
        set_contents(folder / name, damaged);
        ASSERT_TRUE(is_refused_or_unchanged(path, tensors) || !every_bit_counts) << name << ", bit " << bit;
      }
      for (std::size_t length = 0; length < whole.size(); ++length) {
        set_contents(folder / name, whole.substr(0, length));
        ASSERT_TRUE(is_refused_or_unchanged(path, tensors) || !every_bit_counts) << name << ", cut at " << length;
      }
      set_contents(folder / name, whole);
    }
    EXPECT_FALSE(is_refused_or_unchanged(path, tensors));
  }
}

TEST(Safetensors, APartialReadChecksJustTheChunksThatItTouches) {
  const TemporaryFolder folder;
  const Tensor table = random_tensor(DType::kInt32, {5, 1 << 18});
  const std::string path = write_all(folder / "m.safetensors", {{"table", table}}, as_safetensors());
  std::string bytes = contents_of(path);
  bytes.back() ^= 1;
  set_contents(path, bytes);

  const Reader reader = Reader::open(path);
  EXPECT_EQ(reader.read("table", {{0, 1}, {7, 1}}).values<std::int32_t>()[0], table.values<std::int32_t>()[7]);
  EXPECT_THROW(reader.read("table", {{4, 1}, {(1 << 18) - 2, 1}}), CorruptError);
}

TEST(Safetensors, ADeathAtAnyStepLeavesAWholeCheckpointAndTheNextSaveClearsUp) {
  const Tensors before = three_tensors(1);
  const Tensors after = three_tensors(2);
  for (const bool is_file_system : {true, false}) {
    for (const auto& [old_shards, new_shards] : {std::pair(0, 0), {0, 2}, {2, 0}, {2, 2}, {3, 2}}) {
      bool returned = false;
      for (int steps = 0; !returned; ++steps) {
        SCOPED_TRACE(testing::Message() << is_file_system << ": " << old_shards << " to " << new_shards << ", "
                                        << steps);
        const TemporaryFolder folder;
        const std::string path = folder / "m.safetensors";
        write_all(path, before, as_safetensors(old_shards));
        try {
          write_all(path, after, as_safetensors(new_shards, std::make_shared<DyingStorage>(is_file_system, steps)));
          returned = true;
        } catch (const IoError&) {
          EXPECT_THAT(read_all(path), testing::AnyOf(before, after));
        }
        if (returned) {
          EXPECT_EQ(read_all(path), after);
          EXPECT_EQ(folder.names().size(), new_shards + 1);
        }
        write_all(path, before, as_safetensors(2));
        EXPECT_EQ(read_all(path), before);
        EXPECT_THAT(folder.names(), ElementsAre("m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors",
                                                "m.safetensors.index.json"));
      }
    }
  }
}

TEST(Safetensors, AnOpenReaderKeepsItsValuesThroughAnOverwrite) {
  for (const int shards : {0, 2}) {
    const TemporaryFolder folder;
    const Reader reader = Reader::open(write_all(folder / "m.safetensors", three_tensors(1), as_safetensors(shards)));
    write_all(folder / "m.safetensors", three_tensors(2), as_safetensors(shards));
    EXPECT_TRUE(reader.replaced());
    for (const auto& [name, tensor] : three_tensors(1)) {
      EXPECT_EQ(reader.read(name), tensor);
    }
  }
}

TEST(Safetensors, AMissingOrForeignShardCostsOnlyItsOwnTensors) {
  const TemporaryFolder folder;
  const TemporaryFolder other;
  const std::string index = write_all(folder / "m.safetensors", three_tensors(1), as_safetensors(3));
  write_all(other / "m.safetensors", three_tensors(2), as_safetensors(3));
  set_contents(folder / "m-00001-of-00003.safetensors", contents_of(other / "m-00001-of-00003.safetensors"));
  local_storage()->remove(folder / "m-00002-of-00003.safetensors");

  const Reader reader = Reader::open(index);
  EXPECT_THAT([&] { reader.read("a"); }, ThrowsMessage<CorruptError>(HasSubstr("another save")));
  EXPECT_THAT([&] { reader.read("b/c"); }, ThrowsMessage<NotFoundError>(HasSubstr("m-00002-of-00003")));
  EXPECT_EQ(reader.read("d"), three_tensors(1).at("d"));
}

TEST(Safetensors, AnIndexCannotLeadOutsideItsFolder) {
  const TemporaryFolder folder;
  write_all(folder / "outside.safetensors", three_tensors(1), as_safetensors());
  local_storage()->make_folder(folder / "in");
  const std::string index = folder / "in/m.safetensors.index.json";
  for (const std::string& file :
       std::vector<std::string>{"../outside.safetensors", folder / "outside.safetensors", "x/../../outside.safetensors",
                                R"(..\\outside.safetensors)", "memory://outside.safetensors", "", R"(a\u0000b)"}) {
    set_contents(index, R"({"weight_map": {"a": ")" + file + "\"}}");
    EXPECT_THAT([&] { Reader::open(index); }, ThrowsMessage<CorruptError>(HasSubstr("within the folder"))) << file;
  }
}

TEST(Safetensors, EachKindOfMalformedHeaderIsNamed) {
  const std::string entry = R"({"dtype":"U8","shape":[4],"data_offsets":[0,4]})";
  const std::map<std::string, std::string> causes = {
      {R"({"a":)" + entry + R"(,"a":{"dtype":"U8","shape":[0],"data_offsets":[4,4]}})", "more than once"},
      {R"({"a":)" + entry + R"(,"b":)" + entry + "}", "starts at 0"},
      {R"({"a":{"dtype":"U8","shape":[3],"data_offsets":[1,4]}})", "starts at 1"},
      {R"({"a":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}})", "after its last tensor"},
      {R"({"a":{"dtype":"F32","shape":[4],"data_offsets":[0,4]}})", "takes 16 bytes"},
      {R"({"a":{"dtype":"U8","shape":[4294967296,4294967296,4],"data_offsets":[0,4]}})", "tensor 'a'"},
      {R"({"a":{"dtype":"U8","shape":[-4],"data_offsets":[0,4]}})", "whole numbers"},
      {R"({"a":{"dtype":"U8","shape":[[4]],"data_offsets":[0,4]}})", "whole numbers"},
      {R"({"a":{"dtype":"U8","shape":[4],"data_offsets":[4,0]}})", "a start and an end"},
      {R"({"a":{"dtype":"U8","dtype":"I8","shape":[4],"data_offsets":[0,4]}})", "one dtype"},
      {R"({"a":{"shape":[4],"data_offsets":[0,4]}})", "lacks"},
      {R"({"a":4})", "not an object"},
      {R"({"__metadata__":{"k":1},"a":)" + entry + "}", "text to text"},
      {R"({"a":{"x":)" + std::string(1000, '['), "nested"},
      {R"({"a":)" + entry + std::string("}\0", 2), "malformed"},
      {"[]", "not a JSON object"},
  };
  const TemporaryFolder folder;
  for (const auto& [json, cause] : causes) {
    set_contents(folder / "m.safetensors", safetensors_file(json, 4));
    EXPECT_THAT([&] { Reader::open(folder / "m.safetensors"); }, ThrowsMessage<CorruptError>(HasSubstr(cause))) << json;
  }
}

TEST(Safetensors, AnUnknownDTypeOrACutCostsOnlyTheTensorsConcerned) {
  const TemporaryFolder folder;
  set_contents(folder / "m.safetensors", safetensors_file(R"({"new":{"dtype":"F3","shape":[2],"data_offsets":[0,1]},
      "fine":{"dtype":"U8","shape":[1],"data_offsets":[1,2],"note":{"shape":"x"}},
      "huge":{"dtype":"U8","shape":[1000000000000],"data_offsets":[2,1000000000002]}})",
                                                          3));
  const Reader reader = Reader::open(folder / "m.safetensors");
  EXPECT_THAT([&] { reader.read("new"); }, ThrowsMessage<UnsupportedError>(HasSubstr("'F3'")));
  EXPECT_THAT(reader.read("fine").values<std::uint8_t>()[0], 1);
  EXPECT_THROW(reader.read("huge"), CorruptError);
}

TEST(Safetensors, SlicesAreJoined) {
  const TemporaryFolder folder;
  const std::vector<int> left = {1, 4};
  const std::vector<int> right = {2, 3, 5, 6};
  Writer writer(folder / "m.safetensors", as_safetensors());
  writer.add("w", view_of(right, {2, 2}), {ShapeAndSlice::parse("2 3 -:1,2")});
  writer.add("w", view_of(left, {2, 1}), {ShapeAndSlice::parse("2 3 -:0,1")});
  EXPECT_EQ(read_all(writer.commit()).at("w"), tensor_of<int>({1, 2, 3, 4, 5, 6}, {2, 3}));
}

TEST(Safetensors, ValuesThatChangeBetweenTheTwoPassesAreNotPublished) {
  const TemporaryFolder folder;
  Writer writer(folder / "m.safetensors", as_safetensors(0, std::make_shared<DyingStorage>(false, 100)));
  int calls = 0;
  writer.add("w", StreamedTensor{DType::kInt32, {}, [&](const Slice&, const MutableTensorView& out) {
                                   *static_cast<int*>(out.data) = ++calls;
                                 }});
  EXPECT_THROW(writer.commit(), InvalidArgumentError);
  EXPECT_THAT(folder.names(), testing::IsEmpty());
}

}  // namespace
}  // namespace tensorkeep::test
