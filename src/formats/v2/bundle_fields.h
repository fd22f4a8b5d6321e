#pragma once

#include <cstdint>

/// The protobuf field numbers of a V2 index, for its decoder and its encoder.
namespace tensorkeep::format {

namespace header_field {
constexpr std::uint32_t kShards = 1;
constexpr std::uint32_t kEndianness = 2;
constexpr std::uint32_t kVersion = 3;
}  // namespace header_field

namespace entry_field {
constexpr std::uint32_t kDType = 1;
constexpr std::uint32_t kShape = 2;
constexpr std::uint32_t kShard = 3;
constexpr std::uint32_t kOffset = 4;
constexpr std::uint32_t kSize = 5;
constexpr std::uint32_t kCrc = 6;
constexpr std::uint32_t kSlices = 7;
/// These are ours. TensorFlow skips them when it reads and keeps them when it merges.
constexpr std::uint32_t kChunkCrcs = 1000;
constexpr std::uint32_t kChunkSize = 1001;
constexpr std::uint32_t kFingerprint = 1002;
}  // namespace entry_field

}  // namespace tensorkeep::format
