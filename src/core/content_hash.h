#pragma once

#include <array>
#include <string_view>

namespace tensorkeep {

/// XXH3-128, most significant byte first. Unlike a CRC, it is long enough to stand for the bytes themselves.
using ContentHash = std::array<char, 16>;

ContentHash content_hash(std::string_view bytes);

}  // namespace tensorkeep
