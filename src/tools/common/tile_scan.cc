#include "tools/common/tile_scan.h"

#include <algorithm>

#include "checkpoint/open_checkpoint.h"
#include "codec/checksums.h"
#include "core/parallel.h"
#include "tensor/box.h"
#include "tools/common/tensor_expression.h"
#include "tools/common/tool_input.h"

namespace tensorkeep {
namespace {

/// A piece up to this size has a single checksum, so it is best read whole.
constexpr std::uint64_t kScanTileBytes = format::kLargePieceBytes;
constexpr std::uint64_t kScanMemoryBytes = std::uint64_t{96} << 20U;
constexpr std::size_t kMostTensorsInScanBatch = 1024;
constexpr std::uint64_t kScanAlignment = 64;

}  // namespace

TileScan::TileScan(std::span<const Reader> readers, std::span<const TensorInfo* const> tensors, IoOptions io)
    : readers_(readers), tensors_(tensors), io_(std::move(io)) {
  std::uint64_t room = 0;
  for (std::size_t index = 0; index < tensors.size() / readers.size(); ++index) {
    for (std::size_t side = 0; side < readers.size(); ++side) {
      require_stored(readers[side], tensor_at(index, side));
    }
    const TensorInfo& tensor = tensor_at(index);
    const std::int64_t count = element_count(tensor.shape);
    if (const std::int64_t most = tile_elements(index); count > most) {
      for (std::int64_t tile = 0, tiles = Tiling(tensor.shape, most).size(); tile < tiles; ++tile) {
        batches_.push_back({index, 0, tile});
      }
      room = 0;
      continue;
    }
    const std::uint64_t bytes = count * memory_per_element(index);
    if (bytes >= room || batches_.back().count == kMostTensorsInScanBatch) {
      batches_.push_back({index});
      room = kScanTileBytes;
    }
    ++batches_.back().count;
    room -= std::min(room, bytes);
  }
}

void TileScan::visit_in_order(const std::function<void(const Tile&)>& visit) const {
  run(Order::kTensorByTensor,
      [&](std::size_t, std::size_t, std::span<const Tile> tiles) { std::ranges::for_each(tiles, visit); });
}

std::uint64_t TileScan::memory_per_element(std::size_t group) const {
  std::uint64_t most = 1;
  for (std::size_t side = 0; side < readers_.size(); ++side) {
    most = std::max(most, bytes_per_element(tensor_at(group, side)));
  }
  return most;
}

std::int64_t TileScan::tile_elements(std::size_t group) const {
  const auto most = static_cast<std::int64_t>(std::max<std::uint64_t>(kScanTileBytes / memory_per_element(group), 1));
  // A large piece is best read in batches that stay in cache, and that end where its checksums do.
  const TensorInfo& tensor = tensor_at(group);
  return tensor.bytes <= kScanTileBytes ? most : std::min(most, lazy_stored(readers_[0], tensor)->batch());
}

void TileScan::run(Order order, const BatchVisitor& visit) const {
  std::vector<std::size_t> task_starts;
  for (std::size_t batch = 0; batch < batches_.size(); ++batch) {
    if (order != Order::kTensorByTensor || batches_[batch].tile == 0) {
      task_starts.push_back(batch);
    }
  }
  task_starts.push_back(batches_.size());
  std::uint64_t total = 0;
  for (std::size_t group = 0; group < tensors_.size() / readers_.size(); ++group) {
    total += tensor_at(group).bytes;
  }
  const int concurrency = OpenCheckpoint::of(readers_[0]).source().files().storage().traits().concurrency;
  const auto affordable =
      static_cast<int>(kScanMemoryBytes / kScanTileBytes / (order == Order::kInTurn ? 2 : readers_.size()));
  Progress progress(io_, total);
  parallel_for(task_starts.size() - 1, std::min(thread_count(io_.threads, concurrency), affordable),
               [&](std::size_t task, Scratch& scratch) {
                 for (std::size_t batch = task_starts[task]; batch < task_starts[task + 1]; ++batch) {
                   progress.advance(read_batch(batch, order, scratch, visit));
                 }
               });
}

std::uint64_t TileScan::read_batch(std::size_t index, Order order, Scratch& scratch, const BatchVisitor& visit) const {
  const Batch& batch = batches_[index];
  std::vector<ReadRequest> requests;
  std::vector<Tile> tiles;
  std::uint64_t done = 0;
  for (std::size_t position = batch.tensor; position < batch.tensor + batch.count; ++position) {
    const TensorInfo& tensor = tensor_at(position);
    requests.push_back({tensor.name});
    tiles.push_back({position, 0, static_cast<std::size_t>(element_count(tensor.shape))});
    done += tensor.bytes;
  }
  if (batch.count == 0) {
    const TensorInfo& tensor = tensor_at(batch.tensor);
    const Box box = Tiling(tensor.shape, tile_elements(batch.tensor))[batch.tile];
    requests.push_back({tensor.name, box});
    tiles.push_back({batch.tensor, first_position(box, tensor.shape), static_cast<std::size_t>(volume(box))});
    done = tensor.bytes / element_count(tensor.shape) * tiles[0].count;
  }

  // Numbers go to the thread's own buffer, which stays in cache and needs no new pages.
  const std::size_t share = kScanTileBytes + kMostTensorsInScanBatch * kScanAlignment;
  const bool in_turn = order == Order::kInTurn;
  const std::size_t held = in_turn ? 2 : readers_.size();
  const std::span<char> buffer = scratch.take(share * held);
  std::vector<Tensor> strings;
  std::vector<TensorView> views(tiles.size() * held);
  for (std::size_t side = 0; side < readers_.size(); ++side) {
    char* next = buffer.data() + side % held * share;
    std::vector<MutableTensorView> outs;
    for (std::size_t item = 0; item < tiles.size(); ++item) {
      const TensorInfo& own = tensor_at(tiles[item].tensor, side);
      requests[item].name = own.name;
      const Shape shape = batch.count == 0 ? shape_of(requests[item].slice) : own.shape;
      if (holds_strings(own.dtype)) {
        outs.push_back(strings.emplace_back(own.dtype, shape).mutable_view());
      } else {
        outs.push_back({own.dtype, shape, next});
        next += round_up(tiles[item].count * element_size(own.dtype), kScanAlignment);
      }
      const std::span<TensorView> values = std::span(views).subspan(item * held, held);
      if (in_turn) {
        values[0] = side == 0 ? TensorView(outs.back()) : values[1];
      }
      values[in_turn ? 1 : side] = outs.back();
      tiles[item].values = values;
    }
    readers_[side].read_many_into(requests, outs);
    if (in_turn || side + 1 == readers_.size()) {
      visit(index, side, tiles);
    }
  }
  return done;
}

}  // namespace tensorkeep
