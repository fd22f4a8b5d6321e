#include "formats/archive/crc_ledger.h"

#include <isa-l/crc.h>
#include <zlib.h>

#include <algorithm>

namespace tensorkeep {

CrcLedger::CrcLedger(std::uint64_t size) : size_(size) {
  if (size > 0) {
    gaps_.emplace(0, Run{size});
  }
}

std::uint32_t CrcLedger::record(std::uint64_t offset, std::string_view bytes) {
  if (bytes.empty()) {
    return 0;
  }
  const std::uint64_t end = offset + bytes.size();
  const std::uint32_t crc = crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  const auto share = static_cast<std::uint32_t>(crc32_combine(crc, 0, static_cast<z_off_t>(size_ - end)));

  const std::lock_guard lock(mutex_);
  // Entries and gaps together tile the member. What this read leaves of those that it overlaps becomes gaps.
  std::uint64_t low = offset;
  std::uint64_t high = end;
  for (Runs* runs : {&entries_, &gaps_}) {
    auto run = runs->lower_bound(offset);
    if (run != runs->begin() && std::prev(run)->second.end > offset) {
      --run;
    }
    for (; run != runs->end() && run->first < end; run = runs->erase(run)) {
      low = std::min(low, run->first);
      high = std::max(high, run->second.end);
      sum_ ^= run->second.share;
    }
  }
  if (low < offset) {
    gaps_.emplace(low, Run{offset});
  }
  if (end < high) {
    gaps_.emplace(end, Run{high});
  }
  entries_.emplace(offset, Run{end, share});
  sum_ ^= share;
  return share;
}

CrcLedger::Balance CrcLedger::balance() const {
  const std::lock_guard lock(mutex_);
  Balance balance{sum_};
  for (const auto& [offset, gap] : gaps_) {
    if (!balance.gaps.empty() && balance.gaps.back().offset + balance.gaps.back().size == offset) {
      balance.gaps.back().size += gap.end - offset;
    } else {
      balance.gaps.push_back({offset, gap.end - offset});
    }
  }
  return balance;
}

}  // namespace tensorkeep
