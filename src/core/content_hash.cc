#include "core/content_hash.h"

#include <xxhash.h>

#include <bit>

// With this header the same calls use the widest vectors that the processor has.
#ifdef TENSORKEEP_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

namespace tensorkeep {

ContentHash content_hash(std::string_view bytes) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(bytes.data(), bytes.size()));
  return std::bit_cast<ContentHash>(canonical);
}

}  // namespace tensorkeep
