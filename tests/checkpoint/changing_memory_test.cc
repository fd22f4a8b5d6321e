// The caller's memory changes in the middle of a call, as if another thread were at work on it.

#include <gtest/gtest.h>

#include <algorithm>

#include "support/fixtures.h"
#include "support/watched_storage.h"

namespace tensorkeep::test {
namespace {

/// Calls `meddle` just before each write to a file, and just after each read from one.
class MeddlingStorage : public WatchedStorage {
 public:
  MeddlingStorage(bool is_file_system, std::function<void()> meddle)
      : is_file_system_(is_file_system), meddle_(std::move(meddle)) {}

  StorageTraits traits() const override { return {.is_file_system = is_file_system_}; }

  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    return std::make_unique<Reading>(local_storage()->open(path), meddle_);
  }
  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t size, bool /*durable*/) override {
    return std::make_unique<Writing>(local_storage()->create(path, size, false), meddle_);
  }

 private:
  struct Reading : ReadableFile {
    Reading(std::unique_ptr<ReadableFile> inner, std::function<void()> after)
        : file(std::move(inner)), meddle(std::move(after)) {}
    const FileStatus& status() const override { return file->status(); }
    std::size_t read(std::uint64_t offset, std::span<char> out) const override {
      const std::size_t size = file->read(offset, out);
      meddle();
      return size;
    }
    std::unique_ptr<ReadableFile> file;
    std::function<void()> meddle;
  };

  struct Writing : WritableFile {
    Writing(std::unique_ptr<WritableFile> inner, std::function<void()> before)
        : file(std::move(inner)), meddle(std::move(before)) {}
    void write(std::uint64_t offset, std::span<const char> bytes) override {
      meddle();
      file->write(offset, bytes);
    }
    void close() override { file->close(); }
    std::unique_ptr<WritableFile> file;
    std::function<void()> meddle;
  };

  bool is_file_system_;
  std::function<void()> meddle_;
};

TEST(AValueThatChangesDuringASave, GivesALoadableCheckpointOrNone) {
  for (const Format format : {Format::kV1, Format::kV2, Format::kSafetensors}) {
    for (const bool is_file_system : {true, false}) {
      SCOPED_TRACE(std::string(format_name(format)) + (is_file_system ? " on a disk" : " on an object store"));
      Tensors tensors{{"a", Tensor(DType::kFloat32, {3})},
                      {"large", Tensor(DType::kFloat32, {1'100'000})},
                      {"medium", Tensor(DType::kFloat64, {50'000})}};
      Tensor text = tensor_of<std::string>({std::string(600'000, 'a'), "b"}, {2});
      char turn = 0;
      const auto storage = std::make_shared<MeddlingStorage>(is_file_system, [&, numbers = tensors]() mutable {
        ++turn;
        for (auto& [name, tensor] : numbers) {
          std::fill_n(static_cast<char*>(tensor.data()), tensor.shape()[0] * element_size(tensor.dtype()), turn);
        }
        std::string& letters = text.mutable_values<std::string>()[0];
        letters.assign(letters.size(), turn);
      });
      if (format != Format::kSafetensors) {
        tensors.emplace("text", text);
      }
      const TemporaryFolder folder;
      const WriteOptions options{.io = {.storage = storage, .threads = 1}, .format = format};
      // An object is written front to back, and this header holds checksums, so there the values are fetched twice.
      if (format == Format::kSafetensors && !is_file_system) {
        EXPECT_THROW(write_all(folder / "m", tensors, options), InvalidArgumentError);
      } else {
        EXPECT_EQ(read_all(write_all(folder / "m", tensors, options)).size(), tensors.size());
      }
    }
  }
}

TEST(ADestinationThatChangesDuringARead, DoesNotMakeASoundFileDamaged) {
  // One chunk, several with one checksum between them, and several with one each.
  for (const std::int64_t size : {1000, 1'000'000, 5'000'000}) {
    const TemporaryFolder folder;
    const Tensor stored = random_tensor(DType::kUInt8, {size});
    write_all(folder / "m", {{"x", stored}});
    Tensor out(DType::kUInt8, {size});
    const auto storage = std::make_shared<MeddlingStorage>(true, [&] { ++out.mutable_values<std::uint8_t>().back(); });
    Reader::open(folder / "m", {.io = {.storage = storage, .threads = 1}}).read_into("x", out.mutable_view());
    EXPECT_EQ(out, stored);
  }
}

}  // namespace
}  // namespace tensorkeep::test
