#include "group/group_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "codec/wire.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"

namespace tensorkeep {
namespace {

using format::append_varint;
using format::take_bytes;
using format::take_varint;

/// How a share starts. After kSome comes a bit for each item offered.
enum class ShareExtent : char { kNone, kAll, kSome };

/// Takes the length of a list, each of whose elements needs at least one of the remaining bytes.
std::size_t take_list_length(std::string_view& bytes) {
  const std::uint64_t length = take_varint(bytes);
  if (length > bytes.size()) {
    throw CorruptError("a message between ranks is cut short");
  }
  return length;
}

void take_offered_shape(std::string_view& bytes, Shape& shape) {
  shape.resize(take_list_length(bytes));
  for (std::int64_t& size : shape) {
    size = static_cast<std::int64_t>(take_varint(bytes));
  }
}

Slice take_offered_slice(std::string_view& bytes) {
  Slice slice(take_list_length(bytes));
  for (Extent& extent : slice) {
    extent.start = static_cast<std::int64_t>(take_varint(bytes));
    extent.length = static_cast<std::int64_t>(take_varint(bytes) - 1);
  }
  return slice;
}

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

std::string encode_offer(std::span<const WriteItem> items) {
  std::string offer;
  append_varint(offer, items.size());
  for (const WriteItem& item : items) {
    append_varint(offer, item.name().size());
    offer += item.name();
    append_varint(offer, static_cast<std::uint64_t>(item.dtype()));
    append_varint(offer, item.full_shape().size());
    for (const std::int64_t size : item.full_shape()) {
      append_varint(offer, size);
    }
    append_varint(offer, item.slice().size());
    for (const Extent& extent : item.slice()) {
      append_varint(offer, extent.start);
      append_varint(offer, static_cast<std::uint64_t>(extent.length) + 1);  // kWholeAxis becomes 0.
    }
    append_varint(offer, item.bytes());
  }
  return offer;
}

std::string encode_receipt(std::span<const format::Piece> pieces) {
  std::string receipt;
  for (const format::Piece& piece : pieces) {
    append_varint(receipt, piece.offset);
    append_varint(receipt, piece.size);
    append_varint(receipt, piece.checksums.whole.value_or(0));
    append_varint(receipt, piece.checksums.chunks.size());
    for (const std::uint32_t crc : piece.checksums.chunks) {
      append_varint(receipt, crc);
    }
  }
  return receipt;
}

RankShare decode_rank_share(std::string_view shares, int rank, std::size_t offered) {
  for (int other = 0, shard = 0;; ++other) {
    const auto extent = static_cast<ShareExtent>(take_bytes(shares, 1)[0]);
    std::string_view bits = extent == ShareExtent::kSome ? take_bytes(shares, take_varint(shares)) : "";
    if (other < rank) {
      shard += extent == ShareExtent::kNone ? 0 : 1;
      continue;
    }
    if (extent == ShareExtent::kNone) {
      return {};
    }
    RankShare share{.shard = shard};
    bits = take_bytes(bits, extent == ShareExtent::kSome ? (offered + 7) / 8 : 0);
    for (std::size_t item = 0; item < offered; ++item) {
      if (extent == ShareExtent::kAll || (bits[item / 8] >> (item % 8) & 1) != 0) {
        share.items.push_back(item);
      }
    }
    return share;
  }
}

GroupPlan::GroupPlan(std::vector<std::string> offers) : ranks_(offers.size()) {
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
  Shape shape;
  for (int rank = 0; rank < std::ssize(offers); ++rank) {
    const std::string offer = std::move(offers[rank]);
    std::string_view bytes = offer;
    ranks_[rank].entries.assign(take_list_length(bytes), kNotWritten);
    total += ranks_[rank].entries.size();
    for (std::uint32_t position = 0; position < ranks_[rank].entries.size(); ++position) {
      const std::string_view name = take_bytes(bytes, take_varint(bytes));
      const auto dtype = static_cast<DType>(take_varint(bytes));
      take_offered_shape(bytes, shape);
      auto found = by_name.find(name);
      if (found == by_name.end()) {
        tensors_.push_back({std::string(name), dtype, shape, {}});
        found = by_name.emplace(tensors_.back().name, &tensors_.back()).first;
      }
      OfferedTensor& tensor = *found->second;
      if (dtype != tensor.dtype || shape != tensor.shape) {
        throw InvalidArgumentError(fmt::format("tensor {}: it is {} {} on rank {}, but {} {} on rank {}", quote(name),
                                               dtype_name(tensor.dtype), shape_text(tensor.shape),
                                               tensor.pieces[0].rank, dtype_name(dtype), shape_text(shape), rank));
      }
      Slice slice = take_offered_slice(bytes);
      tensor.pieces.push_back({std::move(slice), take_varint(bytes), rank, position});
    }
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
  ranks_[piece.rank].load += piece.bytes;
}

void GroupPlan::spread(std::vector<Replicas> replicated) {
  std::ranges::stable_sort(replicated, std::greater(), [](const Replicas& box) { return box.pieces[0].bytes; });
  // The small ones have no choice of rank, so they go first and the others even out the load.
  const auto is_small = [](const Replicas& box) { return box.pieces[0].bytes <= kSmallReplicaBytes; };
  std::ranges::stable_partition(replicated, is_small);
  for (const Replicas& box : replicated) {
    const auto load = [&](const OfferedPiece& piece) { return ranks_[piece.rank].load; };
    assign(is_small(box) ? box.pieces[0] : *std::ranges::min_element(box.pieces, {}, load), box.entry);
  }
}

void GroupPlan::number_shards() {
  for (RankWork& work : ranks_) {
    if (std::ranges::any_of(work.entries, [](std::size_t entry) { return entry != kNotWritten; })) {
      work.shard = shards_++;
    }
  }
  if (shards_ == 0) {
    ranks_[0].shard = shards_++;
  }
  if (shards_ > limits::kShards) {
    throw UnsupportedError(fmt::format("{} shards are past the limit of {}", shards_, limits::kShards));
  }
}

std::string GroupPlan::encode_rank_shares() const {
  std::string shares;
  for (const RankWork& work : ranks_) {
    if (!work.shard || std::ranges::count(work.entries, kNotWritten) == 0) {
      shares += static_cast<char>(work.shard ? ShareExtent::kAll : ShareExtent::kNone);
      continue;
    }
    std::string bits((work.entries.size() + 7) / 8, '\0');
    for (std::size_t item = 0; item < work.entries.size(); ++item) {
      bits[item / 8] |= static_cast<char>((work.entries[item] != kNotWritten ? 1 : 0) << (item % 8));
    }
    shares += static_cast<char>(ShareExtent::kSome);
    append_varint(shares, bits.size());
    shares += bits;
  }
  return shares;
}

void GroupPlan::add_receipt(int rank, std::string_view receipt) {
  for (const std::size_t entry : ranks_[rank].entries) {
    if (entry == kNotWritten) {
      continue;
    }
    format::Piece& piece = entries_[entry].piece;
    piece.file = ranks_[rank].shard.value_or(0);
    piece.offset = take_varint(receipt);
    piece.size = take_varint(receipt);
    piece.checksums.whole = take_varint(receipt);
    piece.checksums.chunks.resize(take_list_length(receipt));
    for (std::uint32_t& crc : piece.checksums.chunks) {
      crc = take_varint(receipt);
    }
  }
}

std::string GroupPlan::encode_index(int count) const {
  return format::encode_bundle_index({.shards = count}, entries_);
}

}  // namespace tensorkeep
