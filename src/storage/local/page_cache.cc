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
  // A fault in a mapping that asks for huge pages is the only way to request them. Unlike a touch, this kind of fault
  // raises no signal if the disk fails.
  char* bytes = const_cast<char*>(mapping.get());
  madvise(bytes, file.status().size, MADV_HUGEPAGE);
  const std::uint64_t end = std::min(offset + size, file.status().size);
  for (std::uint64_t page = offset - offset % kHugePageBytes; page < end; page += kHugePageBytes) {
    madvise(bytes + page, page_size(), MADV_POPULATE_READ);
  }
}

}  // namespace tensorkeep
