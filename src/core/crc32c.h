#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

namespace tensorkeep {

/// The CRC32C of the bytes that gave `so_far`, followed by `bytes`.
std::uint32_t crc32c(std::string_view bytes, std::uint32_t so_far = 0);

/// The CRC32C of two runs of bytes, one after the other, from the CRC of each.
std::uint32_t crc32c_combine(std::uint32_t first, std::uint32_t second, std::uint64_t second_size);

/// The CRC32C that `size` bytes must have if `whole` is that of some bytes with the CRC `head`, then those, then
/// `tail`.
std::uint32_t crc32c_between(std::uint32_t whole, std::uint32_t head, std::uint64_t size, std::string_view tail);

constexpr std::uint32_t kCrcMaskDelta = 0xA282EAD8;

/// TensorFlow's files hold every CRC in this scrambled form.
constexpr std::uint32_t mask_crc(std::uint32_t crc) { return std::rotr(crc, 15) + kCrcMaskDelta; }
constexpr std::uint32_t unmask_crc(std::uint32_t masked) { return std::rotl(masked - kCrcMaskDelta, 15); }

}  // namespace tensorkeep
