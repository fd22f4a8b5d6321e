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

  explicit CrcLedger(std::uint64_t size);

  /// Enters the bytes at `offset`, and returns their share.
  std::uint32_t record(std::uint64_t offset, std::string_view bytes);

  /// Its time grows with the gaps alone, so it may follow every read.
  Balance balance() const;

 private:
  struct Run {
    std::uint64_t end;
    std::uint32_t share = 0;
  };
  /// By offset.
  using Runs = std::map<std::uint64_t, Run>;

  std::uint64_t size_;
  mutable Mutex mutex_;
  Runs entries_;
  Runs gaps_;
  /// The XOR of the shares of the entries.
  std::uint32_t sum_ = 0;
};

}  // namespace tensorkeep
