#include "storage/local/page_cache.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>

#include "platform/pages.h"

namespace tensorkeep {

long blocks_read_from_disk() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_inblock;
}

void read_ahead(const ReadableFile& file, std::uint64_t offset, std::uint64_t size) {
  const std::shared_ptr<const char> mapping = file.map();
  if (!mapping) {
    return;
  }
  char* bytes = const_cast<char*>(mapping.get());
  const std::uint64_t end = std::min(offset + size, file.status().size);
#if defined(__APPLE__)
  if (const std::uint64_t start = offset - offset % page_size(); start < end) {
    madvise(bytes + start, end - start, MADV_WILLNEED);
  }
#else
  // A fault in a mapping that asks for huge pages is the only way to request them. Unlike a touch, this kind of fault
  // raises no signal if the disk fails. It is MADV_POPULATE_READ, which the headers of glibc name only from 2.35 on.
  constexpr int kPopulateRead = 22;
  madvise(bytes, file.status().size, MADV_HUGEPAGE);
  for (std::uint64_t page = offset - offset % kHugePageBytes; page < end; page += kHugePageBytes) {
    madvise(bytes + page, page_size(), kPopulateRead);
  }
#endif
}

}  // namespace tensorkeep
