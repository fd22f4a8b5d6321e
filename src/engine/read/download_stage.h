#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "platform/fork.h"
#include "platform/process.h"
#include "storage/local/spill_file.h"
#include "tensorkeep/storage.h"

namespace tensorkeep {

/// Keeps what is downloaded of one checkpoint's data files, so that reading it again needs no network. The first bytes
/// stay in memory, the next go to a SpillFile, and if that has no room, to a third of the spare memory. What fits
/// nowhere is not kept. Any number of threads may use it.
class DownloadStage {
 public:
  /// As ReadableFile::read on `remote`, which is the file numbered `file`, but it downloads only what is not here.
  std::size_t read(std::uint32_t file, const ReadableFile& remote, std::uint64_t offset, std::span<char> out);

  /// Whether reading these bytes would download nothing.
  bool holds(std::uint32_t file, std::uint64_t offset, std::uint64_t size) const;

  /// The bytes that have fitted nowhere since the last call.
  std::uint64_t take_overflow();

  /// Whether it has taken to the spare memory, and so should not be kept for long.
  bool is_heavy() const;

 private:
  /// A run of one file, in memory or else on disk.
  struct Run {
    std::uint64_t size = 0;
    std::shared_ptr<const std::string> memory{};
    /// Where it starts in that memory or on the disk.
    std::uint64_t at = 0;
  };
  using Place = std::pair<std::uint32_t, std::uint64_t>;

  /// The run that has the byte at `place`, or else the next run of any file. The caller holds the mutex.
  std::map<Place, Run>::const_iterator run_from(Place place) const;
  void keep(Place place, std::span<const char> bytes);
  std::optional<Run> store(std::span<const char> bytes);

  /// The child of a `fork` shares the file with its parent, and so adds nothing.
  ProcessId owner_ = process_id();
  mutable Mutex mutex_;
  /// By their starts. They never overlap.
  std::map<Place, Run> runs_;
  std::uint64_t in_memory_ = 0;
  std::uint64_t overflow_ = 0;
  /// Both are set when the first bytes no longer fit in memory.
  std::unique_ptr<SpillFile> disk_;
  std::uint64_t spare_memory_ = 0;
};

/// `remote`, with its reads going through `stage`.
std::shared_ptr<const ReadableFile> staged_file(std::shared_ptr<DownloadStage> stage, std::uint32_t file,
                                                std::shared_ptr<const ReadableFile> remote);

}  // namespace tensorkeep
