#include "folder/locate.h"

#include <gtest/gtest.h>

#include "support/fixtures.h"
#include "tensorkeep/arithmetic.h"
#include "tensorkeep/listing.h"
#include "tensorkeep/repair.h"

namespace tensorkeep::test {
namespace {

/// Local files as a web server shows them: it lists nothing and knows no folders.
class UnlistedStorage : public Storage {
 public:
  int calls = 0;

  StorageTraits traits() const override { return {.is_file_system = false, .concurrency = 1}; }
  std::optional<FileStatus> status(const std::string& path) override {
    ++calls;
    const std::optional<FileStatus> found = local_storage()->status(path);
    return found && found->is_folder ? std::nullopt : found;
  }
  std::vector<std::string> list(const std::string&) override {
    ++calls;
    return {};
  }
  std::unique_ptr<ReadableFile> open(const std::string& path) override {
    ++calls;
    return local_storage()->open(path);
  }
  std::unique_ptr<WritableFile> create(const std::string& path, std::uint64_t, bool) override { throw IoError(path); }
  void remove(const std::string& path) override { throw IoError(path); }
};

TEST(Locate, APrefixCostsOneCall) {
  UnlistedStorage storage;
  EXPECT_EQ(locate(storage, fixture("tf2.19-v2-manager/ckpt-9"), {}).format, Format::kV2);
  EXPECT_EQ(storage.calls, 1);
}

TEST(Locate, NeedsNoListingWhereNamesCanBeInferred) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"tf2.19-v2-manager", "tf2.19-v2-manager/ckpt-11"},
      {"tf2.19-v2-manager/checkpoint", "tf2.19-v2-manager/ckpt-11"},
      {"tf2.19-v2-manager/ckpt-9.data-00000-of-00001", "tf2.19-v2-manager/ckpt-9"},
      {"tf2.19-v2-saved-model/", "tf2.19-v2-saved-model/variables/variables"},
      {"tf1.1-v1-training/model.ckpt-2.meta", "tf1.1-v1-training/model.ckpt-2"},
      {"tf1.1-v1-sharded/model.ckpt-00002-of-00003", R"(tf1.1-v1-sharded/model.ckpt-?????-of-00003)"},
      {R"(tf1.1-v1-sharded/model.ckpt-?????-of-00003)", R"(tf1.1-v1-sharded/model.ckpt-?????-of-00003)"},
  };
  for (const auto& [typed, meant] : cases) {
    const Verification report = verify(fixture(typed), {.io = {.storage = std::make_shared<UnlistedStorage>()}});
    EXPECT_EQ(report.path, fixture(meant));
    EXPECT_TRUE(report.problems.empty() && report.intact > 0) << typed;
  }
}

TEST(Tools, StopWhenTheProgressHandlerThrowsAndLeaveNoOutput) {
  struct Cancelled {};
  const IoOptions io{.threads = 1, .progress = [](std::uint64_t, std::uint64_t) { throw Cancelled(); }};
  const std::string source = fixture("tf2.19-v2-manager");
  const TemporaryFolder folder;
  EXPECT_THROW(list_tensors(source, {.io = io, .sha256 = true}), Cancelled);
  EXPECT_THROW(verify(source, {.io = io}), Cancelled);
  EXPECT_THROW(diff(source, source, {.io = io}), Cancelled);
  EXPECT_THROW(salvage(source, folder / "out", {.io = io}), Cancelled);
  EXPECT_THROW(average({source, source}, folder / "out", {.io = io}), Cancelled);
  EXPECT_TRUE(folder.names().empty());
}

}  // namespace
}  // namespace tensorkeep::test
