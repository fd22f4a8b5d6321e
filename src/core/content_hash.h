#pragma once

#include <array>
#include <memory>
#include <string_view>

struct XXH3_state_s;

namespace tensorkeep {

/// XXH3-128, most significant byte first. Unlike a CRC, it is long enough to stand for the bytes themselves.
using ContentHash = std::array<char, 16>;

ContentHash content_hash(std::string_view bytes);

/// Gives content_hash of bytes that arrive in order, in parts of any size.
class ContentHasher {
 public:
  void add(std::string_view bytes);
  /// Of all that was added since the last call.
  ContentHash finish();

 private:
  XXH3_state_s* state();

  /// Made on first use.
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_{nullptr, nullptr};
};

}  // namespace tensorkeep
