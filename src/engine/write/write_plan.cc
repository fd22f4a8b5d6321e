#include "engine/write/write_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <queue>

#include "codec/checksums.h"
#include "core/limits.h"
#include "core/text.h"
#include "tensor/dtypes.h"

namespace tensorkeep {
namespace {

void check_one_tensor(std::span<const PieceInfo* const> pieces) {
  const PieceInfo& first = *pieces[0];
  const auto refuse = [&](const std::string& cause) {
    return InvalidArgumentError(fmt::format("tensor {}: {}", quote(first.name), cause));
  };
  if (pieces.size() > limits::kSlicesPerTensor) {
    throw UnsupportedError(fmt::format("tensor {}: its {} slices are past the limit of {}", quote(first.name),
                                       pieces.size(), limits::kSlicesPerTensor));
  }
  std::vector<Box> boxes;
  boxes.reserve(pieces.size());
  for (const PieceInfo* piece : pieces) {
    if (piece->slice->empty()) {
      throw refuse("it is given more than once");
    }
    if (piece->dtype != first.dtype || *piece->full_shape != *first.full_shape) {
      throw refuse(fmt::format("one slice says that it is {} {}, and another {} {}", dtype_name(first.dtype),
                               shape_text(*first.full_shape), dtype_name(piece->dtype),
                               shape_text(*piece->full_shape)));
    }
    boxes.push_back(resolve(*piece->slice, *first.full_shape));
  }
  if (const auto overlap = find_overlap(boxes)) {
    throw refuse(fmt::format("the slices {} and {} overlap", slice_text(boxes[overlap->first]),
                             slice_text(boxes[overlap->second])));
  }
  // Slices with no elements cannot overlap, but two equal ones would share a key.
  std::erase_if(boxes, [](const Box& box) { return volume(box) > 0; });
  std::ranges::sort(boxes);
  if (const auto repeated = std::ranges::adjacent_find(boxes); repeated != boxes.end()) {
    throw refuse(fmt::format("the slice {} is given more than once", slice_text(*repeated)));
  }
}

void require_shard_count(std::int64_t count, const WritePlan& plan) {
  if (count > limits::kShards) {
    throw UnsupportedError(fmt::format("{}: shards of {} would be more than the limit of {}", plan.path,
                                       counted(plan.options.max_shard_bytes, "byte"), limits::kShards));
  }
}

int fill_shards_in_turn(WritePlan& plan, bool may_slice) {
  const std::uint64_t limit = plan.options.max_shard_bytes;
  std::vector<WriteItem> placed;
  int shard = 0;
  ShardFiller filler(limit);
  const auto place = [&](WriteItem item) {
    shard += filler.add(item) ? 0 : 1;
    require_shard_count(shard + 1, plan);
    item.set_shard(shard);
    placed.push_back(std::move(item));
  };
  for (WriteItem& item : plan.items) {
    if (item.shard() != WriteItem::kAnyShard) {
      throw InvalidArgumentError(fmt::format(
          "{}: tensor {}: it cannot be placed in a shard while max_shard_bytes is set", plan.path, quote(item.name())));
    }
    if (item.bytes() <= limit || !may_slice || !traits_of(item.dtype()).tensorflow_joins) {
      place(std::move(item));
      continue;
    }
    const Tiling tiles(item.shape(), static_cast<std::int64_t>(limit / element_size(item.dtype())));
    require_shard_count(tiles.size(), plan);
    for (std::int64_t tile = 0; tile < tiles.size(); ++tile) {
      place(item.part(tiles[tile]));
    }
  }
  plan.items = std::move(placed);
  return shard + 1;
}

/// The largest first, each to the shard with the fewest bytes and then the fewest items so far.
void spread_evenly(std::span<WriteItem> items, int shards) {
  struct Load {
    std::uint64_t bytes = 0;
    std::size_t items = 0;
    int shard = 0;
    auto operator<=>(const Load&) const = default;
  };
  std::vector<Load> loads(shards);
  for (int shard = 0; shard < shards; ++shard) {
    loads[shard].shard = shard;
  }
  std::vector<WriteItem*> unplaced;
  for (WriteItem& item : items) {
    if (item.shard() == WriteItem::kAnyShard) {
      unplaced.push_back(&item);
    } else {
      loads[item.shard()].bytes += item.bytes();
      ++loads[item.shard()].items;
    }
  }
  std::ranges::stable_sort(unplaced, std::greater<>(), &WriteItem::bytes);
  std::priority_queue lightest(std::greater<>(), std::move(loads));
  for (WriteItem* item : unplaced) {
    const Load load = lightest.top();
    lightest.pop();
    item->set_shard(load.shard);
    lightest.push({load.bytes + item->bytes(), load.items + 1, load.shard});
  }
}

}  // namespace

void check_pieces(std::span<const PieceInfo> pieces) {
  // Sorting by hash brings equal names together, and seldom has to look at them.
  std::vector<std::pair<std::size_t, const PieceInfo*>> hashed;
  hashed.reserve(pieces.size());
  for (const PieceInfo& piece : pieces) {
    hashed.emplace_back(std::hash<std::string_view>()(piece.name), &piece);
  }
  std::ranges::sort(hashed, [](const auto& a, const auto& b) {
    return a.first != b.first ? a.first < b.first
                              : std::tie(a.second->name, a.second) < std::tie(b.second->name, b.second);
  });
  std::vector<const PieceInfo*> same_name;
  for (auto next = hashed.begin(); next != hashed.end();) {
    same_name.assign(1, next->second);
    for (const std::size_t hash = next->first;
         ++next != hashed.end() && next->first == hash && next->second->name == same_name[0]->name;) {
      same_name.push_back(next->second);
    }
    if (same_name.size() > 1) {
      check_one_tensor(same_name);
    }
  }
}

void check_pieces(std::span<const WriteItem> items) {
  std::vector<PieceInfo> pieces;
  pieces.reserve(items.size());
  for (const WriteItem& item : items) {
    pieces.push_back({item.name(), item.dtype(), &item.full_shape(), &item.slice()});
  }
  check_pieces(pieces);
}

void refuse_holes(std::span<const WriteItem> items) {
  std::map<std::string_view, std::pair<const Shape*, std::vector<Box>>> sliced;
  for (const WriteItem& item : items) {
    if (!item.slice().empty()) {
      auto& [shape, boxes] = sliced[item.name()];
      shape = &item.full_shape();
      boxes.push_back(resolve(item.slice(), *shape));
    }
  }
  for (const auto& [name, tensor] : sliced) {
    if (const std::optional<Box> hole = find_hole(whole_box(*tensor.first), tensor.second)) {
      throw InvalidArgumentError(
          fmt::format("tensor {}: none of its slices holds {}; if other processes hold the rest, save as a group",
                      quote(name), slice_text(*hole)));
    }
  }
}

bool ShardFiller::add(const WriteItem& item) {
  const std::uint64_t start = item.bytes() > format::kLargePieceBytes ? round_up(used_, kPageBytes) : used_;
  const bool fits = limit_ == 0 || used_ == 0 || item.bytes() == 0 || start + item.bytes() <= limit_;
  used_ = (fits ? start : 0) + item.bytes();
  return fits;
}

int assign_shards(WritePlan& plan, bool may_slice) {
  if (plan.options.max_shard_bytes != 0) {
    return fill_shards_in_turn(plan, may_slice);
  }
  int shards = std::max(plan.options.shards, 1);
  for (const WriteItem& item : plan.items) {
    if (plan.options.shards != 0 && item.shard() >= plan.options.shards) {
      throw InvalidArgumentError(
          fmt::format("{}: tensor {}: it is placed in shard {}, but the shards are numbered up to {}", plan.path,
                      quote(item.name()), item.shard(), shards - 1));
    }
    shards = std::max(shards, item.shard() + 1);
  }
  if (shards > 1) {
    spread_evenly(plan.items, shards);
  } else {
    std::ranges::for_each(plan.items, [](WriteItem& item) { item.set_shard(0); });
  }
  return shards;
}

}  // namespace tensorkeep
