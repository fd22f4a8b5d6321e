#include "group/group_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"

namespace tensorkeep {
namespace {

/// A rank's share is empty if it has no file to write. Otherwise it is this, or that and a bit for each item offered.
constexpr std::string_view kHasShard = "+";

/// Orders slices by the boxes that they mean, however they are spelled.
std::strong_ordering compare_as_boxes(const Slice& a, const Slice& b, const Shape& shape) {
  const auto extent = [&](const Slice& slice, std::size_t axis) {
    return slice.empty() || slice[axis] == Extent{} ? Extent{0, shape[axis]} : slice[axis];
  };
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (const std::strong_ordering order = extent(a, axis) <=> extent(b, axis); std::is_neq(order)) {
      return order;
    }
  }
  return std::strong_ordering::equal;
}

}  // namespace

RankShare decode_rank_share(std::string_view message, int rank, std::size_t offered) {
  const std::vector<std::string> shares = decode_texts(message, rank + 1);
  if (shares[rank].empty()) {
    return {};
  }
  RankShare share{.shard = rank - std::count(shares.begin(), shares.begin() + rank, "")};
  const std::string_view bits = std::string_view(shares[rank]).substr(kHasShard.size());
  for (std::size_t item = 0; item < offered; ++item) {
    if (bits.empty() || (bits.at(item / 8) >> (item % 8) & 1) != 0) {
      share.items.push_back(item);
    }
  }
  return share;
}

GroupPlan::GroupPlan(std::vector<std::string> offers, bool is_steady) : ranks_(offers.size()), is_steady_(is_steady) {
  read_offers(offers);
  std::ranges::sort(tensors_, {}, &OfferedTensor::name);
  std::vector<Replicas> replicated;
  for (OfferedTensor& tensor : tensors_) {
    const auto boxes =
        with_context([&] { return "tensor " + quote(tensor.name); }, [&] { return distinct_boxes(tensor); });
    for (const std::span<const OfferedPiece> pieces : boxes) {
      const std::size_t entry = entries_.size();
      entries_.push_back({tensor.name, tensor.dtype, &tensor.shape, &pieces[0].slice});
      if (pieces.size() == 1) {
        assign(pieces[0], entry);
      } else {
        replicated.push_back({pieces, entry});
      }
    }
  }
  spread(std::move(replicated));
  number_shards();
}

void GroupPlan::read_offers(std::vector<std::string>& offers) {
  std::unordered_map<std::string_view, OfferedTensor*> by_name;
  std::size_t total = 0;
  for (int rank = 0; rank < std::ssize(offers); ++rank) {
    std::uint32_t position = 0;
    decode_offer(std::exchange(offers[rank], {}), [&](PieceOffer& piece) {
      auto found = by_name.find(piece.name);
      if (found == by_name.end()) {
        tensors_.push_back({std::string(piece.name), piece.dtype, piece.shape, {}});
        found = by_name.emplace(tensors_.back().name, &tensors_.back()).first;
      }
      OfferedTensor& tensor = *found->second;
      if (piece.dtype != tensor.dtype || piece.shape != tensor.shape) {
        throw InvalidArgumentError(fmt::format(
            "tensor {}: it is {} {} on rank {}, but {} {} on rank {}", quote(piece.name), dtype_name(tensor.dtype),
            shape_text(tensor.shape), tensor.pieces[0].rank, dtype_name(piece.dtype), shape_text(piece.shape), rank));
      }
      tensor.pieces.push_back({std::move(piece.slice), piece.bytes, rank, position++});
    });
    ranks_[rank].entries.assign(position, kNotWritten);
    total += position;
  }
  entries_.reserve(total);
}

std::vector<std::span<const GroupPlan::OfferedPiece>> GroupPlan::distinct_boxes(OfferedTensor& tensor) {
  const auto before = [&](const OfferedPiece& a, const OfferedPiece& b) {
    return std::is_lt(compare_as_boxes(a.slice, b.slice, tensor.shape));
  };
  if (!std::ranges::is_sorted(tensor.pieces, before)) {
    std::ranges::stable_sort(tensor.pieces, before);
  }
  std::vector<std::span<const OfferedPiece>> distinct;
  std::vector<Box> boxes;
  for (auto first = tensor.pieces.begin(), last = first; first != tensor.pieces.end(); first = last) {
    last =
        std::find_if(first + 1, tensor.pieces.end(), [&](const OfferedPiece& piece) { return before(*first, piece); });
    // An empty slice stores nothing, but a tensor without elements must still be listed.
    if (Box box = resolve(first->slice, tensor.shape); volume(box) > 0 || first->slice.empty()) {
      distinct.emplace_back(first, last);
      boxes.push_back(std::move(box));
    }
  }
  if (boxes.size() > limits::kSlicesPerTensor) {
    throw UnsupportedError(fmt::format("{} slices are past the limit of {}", boxes.size(), limits::kSlicesPerTensor));
  }
  if (const auto overlap = find_overlap(boxes)) {
    const auto [a, b] = *overlap;
    throw InvalidArgumentError(fmt::format("{} on rank {} overlaps {} on rank {}", slice_text(boxes[a]),
                                           distinct[a][0].rank, slice_text(boxes[b]), distinct[b][0].rank));
  }
  if (const std::optional<Box> hole = find_hole(whole_box(tensor.shape), boxes)) {
    throw InvalidArgumentError(
        fmt::format("no rank holds {} of its shape {}", slice_text(*hole), shape_text(tensor.shape)));
  }
  return distinct;
}

void GroupPlan::assign(const OfferedPiece& piece, std::size_t entry) {
  entries_[entry].slice = &piece.slice;
  ranks_[piece.rank].entries[piece.position] = entry;
  ranks_[piece.rank].load += is_steady_ && piece.bytes <= kSmallReplicaBytes ? 0 : piece.bytes;
}

void GroupPlan::spread(std::vector<Replicas> replicated) {
  std::ranges::stable_sort(replicated, std::greater(), [](const Replicas& box) { return box.pieces[0].bytes; });
  // The small ones have no choice of rank, so they go first and the others even out the load.
  const auto is_small = [](const Replicas& box) { return box.pieces[0].bytes <= kSmallReplicaBytes; };
  std::stable_partition(replicated.begin(), replicated.end(), is_small);
  for (const Replicas& box : replicated) {
    const auto load = [&](const OfferedPiece& piece) { return ranks_[piece.rank].load; };
    assign(is_small(box) ? box.pieces[0] : *std::ranges::min_element(box.pieces, {}, load), box.entry);
  }
}

void GroupPlan::number_shards() {
  std::vector<int> counts;
  for (const RankWork& work : ranks_) {
    counts.push_back(std::ranges::any_of(work.entries, [](std::size_t entry) { return entry != kNotWritten; }) ? 1 : 0);
  }
  if (std::ranges::count(counts, 1) == 0) {
    counts[0] = 1;
  }
  set_shard_counts(counts);
}

void GroupPlan::set_shard_counts(std::span<const int> counts) {
  shards_ = 0;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    ranks_[rank].shard = counts[rank] > 0 ? std::optional(shards_) : std::nullopt;
    shards_ += counts[rank];
  }
  if (shards_ > limits::kShards) {
    throw UnsupportedError(fmt::format("{} shards are past the limit of {}", shards_, limits::kShards));
  }
}

std::string GroupPlan::encode_rank_shares() const {
  std::vector<std::string> shares;
  for (const RankWork& work : ranks_) {
    const bool writes_some = work.shard && std::ranges::count(work.entries, kNotWritten) != 0;
    std::string bits(writes_some ? (work.entries.size() + 7) / 8 : 0, '\0');
    for (std::size_t item = 0; writes_some && item < work.entries.size(); ++item) {
      bits[item / 8] |= static_cast<char>((work.entries[item] != kNotWritten ? 1 : 0) << (item % 8));
    }
    shares.push_back(work.shard ? std::string(kHasShard) + bits : "");
  }
  return encode_texts(shares);
}

void GroupPlan::add_receipt(int rank, std::string_view receipt) {
  std::vector<format::Piece> pieces = decode_receipt(receipt);
  auto piece = pieces.begin();
  for (const std::size_t entry : ranks_[rank].entries) {
    if (entry == kNotWritten) {
      continue;
    }
    if (piece == pieces.end()) {
      throw CorruptError("a message between ranks is cut short");
    }
    piece->file += ranks_[rank].shard.value_or(0);
    entries_[entry].piece = std::move(*piece++);
  }
}

std::string GroupPlan::encode_index(int count) const {
  return format::encode_bundle_index({.shards = count}, entries_);
}

}  // namespace tensorkeep
