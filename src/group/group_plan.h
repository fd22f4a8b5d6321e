#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/v2/bundle.h"
#include "group/messages.h"

/// Who writes what when a group saves. Nothing here touches storage or the group.
namespace tensorkeep {

/// A replicated value up to this size is written by the first rank that holds it. Such values often do differ between
/// ranks, as the statistics of batch norm do, and a checkpoint should hold one rank's and not a mixture.
constexpr std::uint64_t kSmallReplicaBytes = std::uint64_t{64} << 10U;

/// One rank's share of the work.
struct RankShare {
  /// Nothing if the rank has no file to write.
  std::optional<int> shard{};
  /// Rising positions in its offer.
  std::vector<std::size_t> items{};
};

/// Picks one rank's share out of GroupPlan::encode_rank_shares. `offered` is the number of items in its offer.
RankShare decode_rank_share(std::string_view message, int rank, std::size_t offered);

/// The plan for one checkpoint, from every rank's offer. It takes time and memory about linear in the pieces offered.
///
/// Ranks that offer the same box of a tensor hold replicas, of which one is written: a small one by its first holder,
/// and each other one by the holder with the fewest bytes so far, the largest first. Only ranks with something to write
/// get a shard.
class GroupPlan {
 public:
  /// `offers` are in rank order. Throws InvalidArgumentError if the pieces of a tensor disagree on its dtype or shape,
  /// overlap or leave a gap, and UnsupportedError past a limit. With `is_steady`, small pieces count for no load:
  /// their sizes vary from save to save, which must not move the large ones to other ranks and so to other files.
  explicit GroupPlan(std::vector<std::string> offers, bool is_steady = false);
  GroupPlan(const GroupPlan&) = delete;
  GroupPlan& operator=(const GroupPlan&) = delete;

  /// At least 1.
  int shards() const { return shards_; }

  /// The first, if it has several.
  std::optional<int> shard_of(int rank) const { return ranks_[rank].shard; }

  /// Gives each rank that has a shard as many as `counts` says.
  void set_shard_counts(std::span<const int> counts);

  /// At most one bit for each piece offered.
  std::string encode_rank_shares() const;

  /// Notes where the pieces of a rank that has a shard were written.
  void add_receipt(int rank, std::string_view receipt);

  /// The index with `count` as its number of shards, once all receipts are in.
  std::string encode_index(int count) const;

 private:
  static constexpr std::size_t kNotWritten = SIZE_MAX;

  struct OfferedPiece {
    /// As the rank spelled it.
    Slice slice;
    std::uint64_t bytes;
    int rank;
    std::uint32_t position;
  };

  struct OfferedTensor {
    std::string name;
    DType dtype;
    Shape shape;
    std::vector<OfferedPiece> pieces;
  };

  /// All the offers of one box, in rank order, and the entry that is to describe it.
  struct Replicas {
    std::span<const OfferedPiece> pieces;
    std::size_t entry;
  };

  struct RankWork {
    /// For each position in its offer, the entry that it writes, or kNotWritten.
    std::vector<std::size_t> entries;
    std::uint64_t load = 0;
    std::optional<int> shard;
  };

  void read_offers(std::vector<std::string>& offers);
  static std::vector<std::span<const OfferedPiece>> distinct_boxes(OfferedTensor& tensor);
  void assign(const OfferedPiece& piece, std::size_t entry);
  void spread(std::vector<Replicas> replicated);
  void number_shards();

  std::deque<OfferedTensor> tensors_;
  std::vector<RankWork> ranks_;
  std::vector<format::BundleEntry> entries_;
  int shards_ = 0;
  bool is_steady_;
};

}  // namespace tensorkeep
