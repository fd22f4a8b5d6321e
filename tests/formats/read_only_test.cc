// The formats that are only read, with their files cut and damaged. tests/python/formats checks their values.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "checkpoint/open_checkpoint.h"
#include "formats/archive/crc_ledger.h"
#include "support/fixtures.h"

namespace tensorkeep::test {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

/// A storage with the one file "file".
class OneFile : public Storage {
 public:
  explicit OneFile(std::string_view bytes) : bytes_(bytes) {}

  StorageTraits traits() const override { return {}; }
  std::vector<std::string> list(const std::string& /*folder*/) override { return {"file"}; }
  void remove(const std::string& path) override { throw IoError(path); }

  std::optional<FileStatus> status(const std::string& path) override {
    return path == "file" ? std::optional(FileStatus{.size = bytes_.size()}) : std::nullopt;
  }

  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    return path == "file" ? std::make_unique<File>(bytes_) : throw NotFoundError(path);
  }

  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t /*size*/, bool /*durable*/) override {
    throw IoError(path);
  }

 private:
  struct File : ReadableFile {
    explicit File(std::string_view contents) : bytes(contents), known{.size = contents.size()} {}
    const FileStatus& status() const override { return known; }

    std::size_t read(std::uint64_t offset, std::span<char> out) const override {
      return bytes.copy(out.data(), out.size(), std::min<std::uint64_t>(offset, bytes.size()));
    }

    std::string_view bytes;
    FileStatus known;
  };

  std::string_view bytes_;
};

struct Outcome {
  Tensors read{};
  /// Whether anything was refused or warned of.
  bool was_told = false;
};

Outcome read_what_can_be(std::string_view bytes, bool count_warnings = true) {
  Outcome outcome;
  const auto warn = [&](const std::string&) { outcome.was_told |= count_warnings; };
  try {
    const Reader reader =
        Reader::open("file", {.io = {.storage = std::make_shared<OneFile>(bytes), .threads = 1, .warn = warn}});
    for (const TensorInfo& tensor : reader.tensors()) {
      try {
        outcome.read.emplace(tensor.name, reader.read(tensor.name));
      } catch (const Error&) {
        outcome.was_told = true;
      }
    }
  } catch (const Error&) {
    outcome.was_told = true;
  }
  return outcome;
}

std::string sample(std::string_view name) { return contents_of(fixture("other-formats/" + std::string(name))); }

bool is_part_of(const Tensors& part, const Tensors& whole) {
  return std::ranges::all_of(
      part, [&](const auto& one) { return whole.contains(one.first) && whole.at(one.first) == one.second; });
}

std::string as_test_name(const testing::TestParamInfo<const char*>& file) {
  std::string name = file.param;
  std::ranges::replace(name, '.', '_');
  return name;
}

class EveryReadOnlyFormat : public testing::TestWithParam<const char*> {};

TEST_P(EveryReadOnlyFormat, CutAtAnyLengthGivesNoWrongValueAndLosesNothingInSilence) {
  const std::string bytes = sample(GetParam());
  const Outcome whole = read_what_can_be(bytes, /*count_warnings=*/false);
  ASSERT_FALSE(whole.read.empty() || whole.was_told);
  std::size_t silent_losses = 0;
  // Under a sanitizer the larger files would take minutes.
  const std::size_t step = TENSORKEEP_SANITIZED ? bytes.size() / 1000 + 1 : 1;
  for (std::size_t length = 0; length < bytes.size(); length += step) {
    const Outcome cut = read_what_can_be(std::string_view(bytes).substr(0, length));
    ASSERT_TRUE(is_part_of(cut.read, whole.read)) << length;
    silent_losses += !cut.was_told && cut.read.size() < whole.read.size() ? 1 : 0;
  }
  // A GraphDef that ends after any one of its nodes is a whole GraphDef.
  EXPECT_EQ(silent_losses, std::string_view(GetParam()) == "frozen.pb" ? whole.read.size() - 1 : 0);
}

INSTANTIATE_TEST_SUITE_P(, EveryReadOnlyFormat,
                         testing::Values("features.h5", "listed.h5", "model.keras", "zipped.pt", "legacy.pt",
                                         "first.pth", "fortran.npy", "objects.npy", "stored.npz", "deflated.npz",
                                         "frozen.pb", "quantized.tflite", "archive.zip", "archive.tar",
                                         "archive.tar.gz"),
                         as_test_name);

class EveryFormatWithChecksums : public testing::TestWithParam<const char*> {};

TEST_P(EveryFormatWithChecksums, GivesNoWrongValueWhateverByteIsDamaged) {
  std::string bytes = sample(GetParam());
  const Tensors whole = read_what_can_be(bytes).read;
  const std::size_t step = bytes.size() / (TENSORKEEP_SANITIZED ? 300 : 3000) + 1;
  for (std::size_t at = 0; at < bytes.size(); at += step) {
    bytes[at] ^= 0x10;
    const Outcome damaged = read_what_can_be(bytes);
    bytes[at] ^= 0x10;
    ASSERT_TRUE(is_part_of(damaged.read, whole)) << at;
    ASSERT_TRUE(damaged.was_told || damaged.read.size() == whole.size()) << at;
  }
}

INSTANTIATE_TEST_SUITE_P(, EveryFormatWithChecksums,
                         testing::Values("model.keras", "zipped.pt", "stored.npz", "deflated.npz", "archive.zip",
                                         "archive.tar.gz"),
                         as_test_name);

TEST(ZipMembers, AreCheckedAtEveryReadAndNotOnlyAtTheFirst) {
  std::string bytes = sample("stored.npz");
  const Reader reader = Reader::open("file", {.io = {.storage = std::make_shared<OneFile>(bytes)}});
  const Tensor values = reader.read("a");
  bytes[bytes.find(std::string_view(static_cast<const char*>(values.data()), 48)) + 20] ^= 1;
  EXPECT_THAT([&] { reader.read("a"); }, testing::ThrowsMessage<CorruptError>(HasSubstr("file/a.npy: tensor 'a'")));
  EXPECT_NO_THROW(reader.read("b"));
}

TEST(CrcLedger, AddsUpToTheCrc32OfTheWholeFromOverlappingReadsInAnyOrder) {
  constexpr std::string_view kText = "The quick brown fox jumps over the lazy dog";
  std::mt19937 random(1);
  CrcLedger ledger(kText.size());
  for (int round = 0; round < 200; ++round) {
    const std::size_t offset = random() % kText.size();
    ledger.record(offset, kText.substr(offset, random() % 12));
    CrcLedger::Balance balance = ledger.balance();
    for (const auto& [start, size] : balance.gaps) {
      balance.sum ^= ledger.record(start, kText.substr(start, size));
    }
    ASSERT_EQ(balance.sum, 0x414FA339U);
  }
}

TEST(KerasFiles, KeepTheirConfigAndTheirLayersForThoseWhoPortThem) {
  for (const char* name : {"other-formats/model.keras", "other-formats/listed.h5"}) {
    const Reader reader = Reader::open(fixture(name));
    const Annotations& annotations = *OpenCheckpoint::of(reader).source().annotations();
    EXPECT_THAT(annotations.model_config, HasSubstr(R"("class_name": "Sequential")"));
    EXPECT_TRUE(annotations.layers_are_ordered);
    ASSERT_THAT(annotations.layers, ElementsAre(Field(&Annotations::Layer::class_name, "Dense")));
    const std::vector<std::size_t>& tensors = annotations.layers[0].tensors;
    EXPECT_EQ(annotations.labels[tensors.at(0)].readable, "sequential/dense/kernel");
    EXPECT_EQ(annotations.labels[tensors.at(1)].readable, "sequential/dense/bias");
  }
}

}  // namespace
}  // namespace tensorkeep::test
