#pragma once

#include <cstddef>
#include <cstdint>

/// The largest inputs that tensorkeep takes. Past them it throws UnsupportedError. docs/reliability.md lists them.
namespace tensorkeep::limits {

/// TensorFlow's own limit.
constexpr std::size_t kRank = 254;
constexpr std::size_t kSlicesPerTensor = 1'000'000;
/// File names have five digits for the count, and an overwrite needs one count to spare.
constexpr int kShards = 99'998;
/// A V2 index or the metadata of a V1 file, once decompressed and with its keys spelled out.
constexpr std::uint64_t kIndexBytes = std::uint64_t{1} << 30;
/// Entries of a V2 index may point to the same bytes. Once the pieces of one read add up to kFreelySharedBytes, they
/// may be at most kSharing times the size of their files.
constexpr std::uint64_t kFreelySharedBytes = std::uint64_t{256} << 20;
constexpr std::uint64_t kSharing = 16;
/// One block of a V1 file: a protobuf message of 2 GiB, and what may share the block with it.
constexpr std::uint64_t kV1BlockBytes = std::uint64_t{2064} << 20;
/// The format's own limit. It also bounds the JSON index of a sharded checkpoint.
constexpr std::uint64_t kSafetensorsHeaderBytes = 100'000'000;
constexpr std::uint64_t kStateFileBytes = std::uint64_t{64} << 20;

}  // namespace tensorkeep::limits
