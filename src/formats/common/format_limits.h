#pragma once

#include <cstddef>
#include <cstdint>

/// The limits of the formats that tensorkeep only reads. Past them it throws UnsupportedError. docs/formats.md lists
/// them.
namespace tensorkeep::limits {

/// Tensors in one checkpoint, members of one archive, and objects in one HDF5 file.
constexpr std::size_t kEntries = 1'000'000;
/// Groups within groups, and containers within containers on the way to a tensor.
constexpr std::size_t kNesting = 100;
/// Values that one pickle builds or remembers.
constexpr std::size_t kPickleValues = 8'000'000;
/// The names of all tensors or members together.
constexpr std::uint64_t kNameBytes = std::uint64_t{256} << 20;
/// A Keras config, or the JSON index of shards.
constexpr std::uint64_t kJsonBytes = 100'000'000;
/// One chunk of an HDF5 dataset, which has to be inflated whole.
constexpr std::uint64_t kHdf5ChunkBytes = std::uint64_t{1} << 30;

/// Compression, shared storage and repeated values let a small file stand for much. Beyond kFreeExpansionBytes, it may
/// stand for at most kExpansion times its size.
constexpr std::uint64_t kFreeExpansionBytes = std::uint64_t{1} << 30;
constexpr std::uint64_t kExpansion = 100;

/// Throws unless `stored` bytes may stand for `expanded` ones.
void require_modest_expansion(std::uint64_t stored, std::uint64_t expanded);

/// Counts named things against kEntries and kNameBytes.
class EntryBudget {
 public:
  void add(std::size_t name_bytes);

 private:
  std::size_t entries_ = 0;
  std::uint64_t name_bytes_ = 0;
};

/// Throws if `depth` is past kNesting.
void require_modest_nesting(std::size_t depth);

}  // namespace tensorkeep::limits
