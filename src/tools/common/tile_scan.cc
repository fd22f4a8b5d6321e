#include "tools/common/tile_scan.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/open_checkpoint.h"
#include "codec/checksums.h"
#include "core/crc32c.h"
#include "core/parallel.h"
#include "core/text.h"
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

/// The piece of `tensor`, if it is plain numbers under a single checksum, as TensorFlow writes them; otherwise null.
/// A checked read of a part of that has to read all of it first.
const format::Piece* piece_with_one_checksum(const Reader& reader, const TensorInfo& tensor) {
  const Source& source = OpenCheckpoint::of(reader).source();
  if (!source.stores_plain_numbers() || !tensor.slices.empty() || holds_strings(tensor.dtype)) {
    return nullptr;
  }
  const format::Piece& piece = source.catalogue().pieces(&tensor - reader.tensors().data())[0];
  return piece.checksums.whole && piece.checksums.chunks.empty() ? &piece : nullptr;
}

/// Reads `box` of such a tensor without checking it. False if it is no such tensor, or if the read failed, which the
/// Reader explains better.
bool try_unchecked_read(const Reader& reader, const TensorInfo& tensor, const Box& box, void* out) try {
  const PieceRead read{&tensor, piece_with_one_checksum(reader, tensor), nullptr, &tensor.shape, box, out};
  if (read.piece == nullptr) {
    return false;
  }
  ReadOptions options = OpenCheckpoint::of(reader).options();
  options.verify_partial_reads = false;
  Progress progress(options.io, volume(box) * element_size(tensor.dtype));
  OpenCheckpoint::of(reader).source().read({&read, 1}, options, progress);
  return true;
} catch (const Error&) {
  return false;
}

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
  // Tiles that are visited in order are used at once, so those are checked first.
  const std::size_t sums_per_batch = order == Order::kTensorByTensor ? 0 : readers_.size();
  std::vector<std::optional<TileSum>> sums(batches_.size() * sums_per_batch);
  parallel_for(task_starts.size() - 1, std::min(thread_count(io_.threads, concurrency), affordable),
               [&](std::size_t task, Scratch& scratch) {
                 for (std::size_t batch = task_starts[task]; batch < task_starts[task + 1]; ++batch) {
                   const auto own_sums = std::span(sums).subspan(batch * sums_per_batch, sums_per_batch);
                   progress.advance(read_batch(batch, order, scratch, visit, own_sums));
                 }
               });
  check_sums(sums);
}

void TileScan::check_sums(std::span<const std::optional<TileSum>> sums) const {
  for (std::size_t side = 0; side < readers_.size() && !sums.empty(); ++side) {
    // By tensor, the checksum of the tiles that were read unchecked.
    std::map<std::size_t, std::uint32_t> found;
    for (std::size_t batch = 0; batch < batches_.size(); ++batch) {
      if (const std::optional<TileSum>& sum = sums[batch * readers_.size() + side]) {
        std::uint32_t& crc = found[batches_[batch].tensor];
        crc = crc32c_combine(crc, sum->crc, sum->bytes);
      }
    }
    for (const auto& [group, crc] : found) {
      const Reader& reader = readers_[side];
      const TensorInfo& tensor = tensor_at(group, side);
      if (crc != piece_with_one_checksum(reader, tensor)->checksums.whole) {
        // The Reader knows the file and the likely cause.
        const ReadRequest whole{tensor.name};
        reader.check({&whole, 1});
        throw CorruptError(
            fmt::format("{}: tensor {} changed while it was being read", reader.path(), quote(tensor.name)));
      }
    }
  }
}

std::uint64_t TileScan::read_batch(std::size_t index, Order order, Scratch& scratch, const BatchVisitor& visit,
                                   std::span<std::optional<TileSum>> sums) const {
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
  Box box;
  if (batch.count == 0) {
    const TensorInfo& tensor = tensor_at(batch.tensor);
    box = Tiling(tensor.shape, tile_elements(batch.tensor))[batch.tile];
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
    const TensorInfo& first = tensor_at(batch.tensor, side);
    const bool may_check_later = batch.count == 0 && !sums.empty();
    if (!may_check_later || !try_unchecked_read(readers_[side], first, box, outs[0].data)) {
      readers_[side].read_many_into(requests, outs);
    }
    if (may_check_later && piece_with_one_checksum(readers_[side], first) != nullptr) {
      const auto bytes = static_cast<std::uint32_t>(tiles[0].count * element_size(first.dtype));
      sums[side] = {crc32c({static_cast<const char*>(outs[0].data), bytes}), bytes};
    }
    if (in_turn || side + 1 == readers_.size()) {
      visit(index, side, tiles);
    }
  }
  return done;
}

}  // namespace tensorkeep
