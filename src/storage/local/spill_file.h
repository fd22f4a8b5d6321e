#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace tensorkeep {

/// A file with no name in the temporary folder, TMPDIR or /tmp, for bytes that are soon needed again. It goes when this
/// object or the process does. Any number of threads may use it.
class SpillFile {
 public:
  /// It may take half of the free space. It has no room if it cannot be made, or if the folder is itself in memory.
  SpillFile();
  ~SpillFile();
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;

  /// Returns where the bytes went, or nothing if there is no room for them.
  std::optional<std::uint64_t> append(std::span<const char> bytes);

  /// Throws IoError.
  void read(std::uint64_t offset, std::span<char> out) const;

 private:
  std::string folder_;
  int descriptor_ = -1;
  std::uint64_t room_ = 0;
  std::atomic<std::uint64_t> size_ = 0;
};

}  // namespace tensorkeep
