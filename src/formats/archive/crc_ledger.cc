#include "formats/archive/crc_ledger.h"

#include <isa-l/crc.h>
#include <zlib.h>

namespace tensorkeep {

std::uint32_t CrcLedger::record(std::uint64_t offset, std::string_view bytes) {
  if (bytes.empty()) {
    return 0;
  }
  const std::uint64_t end = offset + bytes.size();
  const std::uint32_t crc = crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  const auto share = static_cast<std::uint32_t>(crc32_combine(crc, 0, static_cast<z_off_t>(size_ - end)));

  const std::lock_guard lock(mutex_);
  auto first = entries_.lower_bound(offset);
  if (first != entries_.begin() && std::prev(first)->second.end > offset) {
    --first;
  }
  entries_.emplace_hint(entries_.erase(first, entries_.lower_bound(end)), offset, Entry{end, share});
  return share;
}

CrcLedger::Balance CrcLedger::balance() const {
  const std::lock_guard lock(mutex_);
  Balance balance;
  std::uint64_t covered = 0;
  for (const auto& [offset, entry] : entries_) {
    if (offset > covered) {
      balance.gaps.push_back({covered, offset - covered});
    }
    balance.sum ^= entry.share;
    covered = entry.end;
  }
  if (covered < size_) {
    balance.gaps.push_back({covered, size_ - covered});
  }
  return balance;
}

}  // namespace tensorkeep
