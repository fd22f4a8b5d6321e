#include "core/content_hash.h"

#include <xxhash.h>

#include <bit>
#include <new>

// With this header the same calls use the widest vectors that the processor has.
#ifdef TENSORKEEP_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

namespace tensorkeep {
namespace {

ContentHash to_content_hash(XXH128_hash_t hash) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, hash);
  return std::bit_cast<ContentHash>(canonical);
}

}  // namespace

ContentHash content_hash(std::string_view bytes) { return to_content_hash(XXH3_128bits(bytes.data(), bytes.size())); }

XXH3_state_t* ContentHasher::state() {
  if (!state_) {
    state_ = {XXH3_createState(), [](XXH3_state_t* state) { XXH3_freeState(state); }};
    if (!state_) {
      throw std::bad_alloc();
    }
    XXH3_128bits_reset(state_.get());
  }
  return state_.get();
}

void ContentHasher::add(std::string_view bytes) { XXH3_128bits_update(state(), bytes.data(), bytes.size()); }

ContentHash ContentHasher::finish() {
  const ContentHash hash = to_content_hash(XXH3_128bits_digest(state()));
  XXH3_128bits_reset(state());
  return hash;
}

}  // namespace tensorkeep
