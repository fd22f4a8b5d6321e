#include "engine/read/download_stage.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "support/fixtures.h"

namespace tensorkeep::test {
namespace {

/// A file of any size that takes no memory, and counts what is read from it.
class FarFile : public ReadableFile {
 public:
  explicit FarFile(std::uint64_t size) : status_{.size = size} {}

  /// Every 4 KiB start with their own offset, and the rest is one letter.
  static std::string bytes_at(std::uint64_t offset, std::size_t size) {
    constexpr std::uint64_t kStride = 4096;
    std::string bytes;
    for (std::uint64_t start = offset - offset % kStride; start < offset + size; start += kStride) {
      const std::string label = std::to_string(start);
      bytes.append(label).append(kStride - label.size(), 'x');
    }
    return bytes.substr(offset % kStride, size);
  }

  const FileStatus& status() const override { return status_; }

  std::size_t read(std::uint64_t offset, std::span<char> out) const override {
    const std::size_t size = std::min<std::uint64_t>(out.size(), status_.size - std::min(offset, status_.size));
    downloaded += size;
    return bytes_at(offset, size).copy(out.data(), size);
  }

  mutable std::uint64_t downloaded = 0;

 private:
  FileStatus status_;
};

void expect_right_bytes(DownloadStage& stage, std::uint32_t file, const FarFile& far, std::uint64_t offset,
                        std::size_t size) {
  std::string bytes(size, '\0');
  ASSERT_EQ(stage.read(file, far, offset, bytes), size);
  EXPECT_TRUE(bytes == FarFile::bytes_at(offset, size)) << size << " bytes at " << offset;
}

TEST(DownloadStage, DownloadsEachByteOnceHoweverReadsOverlap) {
  constexpr std::size_t kSize = 60'000;
  DownloadStage stage;
  const std::vector<FarFile> files(2, FarFile(kSize));
  std::vector<std::string> seen(2, std::string(kSize, '-'));
  std::mt19937 random(1);
  for (int count = 0; count < 200; ++count) {
    const std::uint32_t file = random() % 2;
    const std::size_t size = 1 + random() % 2000;
    const std::size_t offset = random() % (kSize - size);
    EXPECT_EQ(stage.holds(file, offset, size), seen[file].find('-', offset) >= offset + size);
    expect_right_bytes(stage, file, files[file], offset, size);
    seen[file].replace(offset, size, size, '+');
    EXPECT_EQ(files[file].downloaded, std::ranges::count(seen[file], '+'));
  }
}

TEST(DownloadStage, SaysWhereAFileEnds) {
  std::string bytes(100, '\0');
  EXPECT_EQ(DownloadStage().read(0, FarFile(70), 10, bytes), 60);
}

TEST(DownloadStage, SpillsToTheDiskOrElseToSpareMemory) {
  constexpr std::size_t kRequest = 8 << 20;
  const TemporaryFolder folder;
  const char* usual = std::getenv("TMPDIR");
  const std::string restored = usual != nullptr ? usual : "";
  for (const std::string& temporary : {folder.path(), folder / "missing"}) {
    setenv("TMPDIR", temporary.c_str(), 1);
    DownloadStage stage;
    const FarFile far(17 * kRequest);
    for (std::uint64_t offset = 0; offset < far.status().size; offset += kRequest) {
      expect_right_bytes(stage, 0, far, offset, kRequest);
    }
    expect_right_bytes(stage, 0, far, 15 * kRequest + 5, kRequest);
    EXPECT_EQ(far.downloaded, far.status().size);
    EXPECT_EQ(stage.take_overflow(), 0);
    EXPECT_TRUE(temporary == folder.path() || stage.is_heavy());
    EXPECT_TRUE(local_storage()->list(folder.path()).empty());
  }
  setenv("TMPDIR", restored.c_str(), 1);
}

}  // namespace
}  // namespace tensorkeep::test
