#include "tensor/shared_pages.h"

#include <algorithm>
#include <utility>

#include "core/memory.h"
#include "platform/fork.h"
#include "platform/pages.h"

namespace tensorkeep {
namespace {

/// The offsets from `begin` up to `end` within a block.
struct BlockRange {
  std::size_t begin = 0;
  std::size_t end = 0;

  bool empty() const { return begin >= end; }
  std::size_t size() const { return empty() ? 0 : end - begin; }
};

/// The whole units that touch `part` and lie within the `free` range around it.
BlockRange units_freed_by(BlockRange part, BlockRange free, std::size_t unit) {
  return {std::max<std::size_t>(part.begin / unit * unit, round_up(free.begin, unit)),
          std::min<std::size_t>(round_up(part.end, unit), free.end / unit * unit)};
}

/// One mapping. Its pages are discarded as they fall free, and its addresses are given back a huge page at a time,
/// which keeps the number of mappings low.
class SharedBlock {
 public:
  /// A live part, in a list of them by offset.
  struct Link {
    BlockRange range;
    Link* before = nullptr;
    Link* after = nullptr;
  };

  explicit SharedBlock(std::size_t size) : size_(round_up(size, kHugePageBytes)), start_(map_pages(size_)) {}

  char* start() const { return start_; }

  void release(const Link& part) {
    const std::lock_guard lock(mutex_);
    if (part.before != nullptr) {
      part.before->after = part.after;
    }
    if (part.after != nullptr) {
      part.after->before = part.before;
    }
    if (!std::exchange(has_holes_, true)) {
      stop_forming_huge_pages(start_, size_);
    }
    const BlockRange free{part.before == nullptr ? 0 : part.before->range.end,
                          part.after == nullptr ? size_ : part.after->range.begin};
    postpone_discard(units_freed_by(part.range, free, page_size_));
    // Addresses that were given back may soon be another's, so no discard can be left waiting for them.
    if (const BlockRange unused = units_freed_by(part.range, free, kHugePageBytes); !unused.empty()) {
      const BlockRange pages = std::exchange(postponed_, {});
      discard({pages.begin, std::min(pages.end, unused.begin)});
      discard({std::max(pages.begin, unused.end), pages.end});
      unmap_pages(start_ + unused.begin, unused.size());
    } else if (postponed_.size() >= kMostPostponedBytes) {
      discard(std::exchange(postponed_, {}));
    }
  }

 private:
  /// Small neighbours are mostly dropped one after the other, and then share one system call.
  static constexpr std::size_t kMostPostponedBytes = std::size_t{256} << 10U;

  void postpone_discard(BlockRange pages) {
    if (pages.empty()) {
      return;
    }
    if (pages.begin == postponed_.end || pages.end == postponed_.begin) {
      postponed_ = {std::min(pages.begin, postponed_.begin), std::max(pages.end, postponed_.end)};
    } else {
      discard(std::exchange(postponed_, pages));
    }
  }

  void discard(BlockRange pages) const { discard_pages(start_ + pages.begin, pages.size()); }

  std::size_t size_;
  char* start_;
  std::size_t page_size_ = page_size();
  Mutex mutex_;
  bool has_holes_ = false;
  BlockRange postponed_;
};

/// What the owners of one part share.
class PartOwner {
 public:
  PartOwner(std::shared_ptr<SharedBlock> block, BlockRange range, PartOwner* before)
      : block_(std::move(block)), link_{range} {
    if (before != nullptr) {
      link_.before = &before->link_;
      before->link_.after = &link_;
    }
  }
  ~PartOwner() { block_->release(link_); }
  PartOwner(const PartOwner&) = delete;
  PartOwner& operator=(const PartOwner&) = delete;

 private:
  std::shared_ptr<SharedBlock> block_;
  SharedBlock::Link link_;
};

}  // namespace

std::vector<std::shared_ptr<void>> allocate_parts(std::span<const BlockPart> parts) {
  std::vector<std::shared_ptr<void>> results;
  results.reserve(parts.size());
  const auto block = std::make_shared<SharedBlock>(parts.back().offset + parts.back().size);
  PartOwner* last = nullptr;
  for (const auto [offset, size] : parts) {
    const auto owner = std::make_shared<PartOwner>(block, BlockRange{offset, offset + size}, last);
    last = owner.get();
    results.emplace_back(owner, block->start() + offset);
  }
  return results;
}

}  // namespace tensorkeep
