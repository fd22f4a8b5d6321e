#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "platform/fork.h"

namespace tensorkeep {

/// Adds up the CRC-32 of a zip member from reads of its parts, in any order and from any number of threads. So the
/// bytes are checksummed as they arrive, while still in cache, and only what nobody asked for has to be fetched to
/// complete the sum.
///
/// A CRC is linear: that of the whole is the XOR of each part's share, which is the part's CRC shifted past the bytes
/// that follow it. A new read displaces those that it overlaps, so the sum is always over the bytes last handed out.
class CrcLedger {
 public:
  struct Range {
    std::uint64_t offset;
    std::uint64_t size;
  };

  struct Balance {
    /// The XOR of the shares of all but the gaps.
    std::uint32_t sum = 0;
    std::vector<Range> gaps{};
  };

  explicit CrcLedger(std::uint64_t size) : size_(size) {}

  /// Enters the bytes at `offset`, and returns their share.
  std::uint32_t record(std::uint64_t offset, std::string_view bytes);

  Balance balance() const;

 private:
  struct Entry {
    std::uint64_t end;
    std::uint32_t share;
  };

  std::uint64_t size_;
  mutable Mutex mutex_;
  /// By offset. No two overlap.
  std::map<std::uint64_t, Entry> entries_;
};

}  // namespace tensorkeep
