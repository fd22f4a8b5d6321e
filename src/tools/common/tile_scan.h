#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "core/memory.h"
#include "tensorkeep/reader.h"

namespace tensorkeep {

/// An unbroken run of one tensor's elements.
struct Tile {
  /// The position of its group among those scanned.
  std::size_t tensor = 0;
  /// The row-major position of the run, and its length.
  std::int64_t first = 0;
  std::size_t count = 0;
  /// Its dense values in each checkpoint, valid during the visit.
  std::span<const TensorView> values{};
};

/// Streams tensors of any size and number through a fixed amount of memory, on several threads: large ones in tiles,
/// small ones many to a read. It reads the same tiles of several checkpoints side by side. An empty tensor has one
/// empty tile.
class TileScan {
 public:
  /// `tensors` come in groups of one shape, with one from each reader in turn. Both spans must outlive this object.
  /// Throws as require_stored does.
  TileScan(std::span<const Reader> readers, std::span<const TensorInfo* const> tensors, IoOptions io);

  /// Calls `measure(tile)` on any thread, and `merge(tensor, measured)` one at a time and in the order of the tiles, so
  /// that sums do not depend on the threads. Some checksums are compared only at the end, so nothing that was merged
  /// may be used if this throws.
  template <typename Measure, typename Merge>
  void reduce(const Measure& measure, const Merge& merge) const {
    reduce_as(Order::kSideBySide, measure,
              [&](std::size_t /*side*/, std::size_t tensor, const auto& measured) { merge(tensor, measured); });
  }

  /// Like reduce, for any number of checkpoints in the memory of two. It measures each tile once for each checkpoint,
  /// with the values of the one before and then its own, and calls `merge(checkpoint, tensor, measured)`. The first
  /// checkpoint comes with its own values twice.
  template <typename Measure, typename Merge>
  void reduce_in_turn(const Measure& measure, const Merge& merge) const {
    reduce_as(Order::kInTurn, measure, merge);
  }

  /// Visits the tiles of each tensor in order and on one thread. Different tensors are visited at the same time.
  void visit_in_order(const std::function<void(const Tile&)>& visit) const;

 private:
  /// `side` is the checkpoint that was read last, so a batch is complete with the visit for the last one.
  using BatchVisitor = std::function<void(std::size_t batch, std::size_t side, std::span<const Tile> tiles)>;

  enum class Order { kSideBySide, kTensorByTensor, kInTurn };

  template <typename Measure, typename Merge>
  void reduce_as(Order order, const Measure& measure, const Merge& merge) const {
    using Results = std::vector<std::tuple<std::size_t, std::size_t, decltype(measure(Tile()))>>;
    std::mutex mutex;
    // By batch: whether it is complete, and what was measured in it.
    std::map<std::size_t, std::pair<bool, Results>> waiting;
    std::size_t next = 0;
    run(order, [&](std::size_t batch, std::size_t side, std::span<const Tile> tiles) {
      Results results;
      for (const Tile& tile : tiles) {
        results.emplace_back(side, tile.tensor, measure(tile));
      }
      const std::lock_guard lock(mutex);
      waiting[batch].first = side + 1 == readers_.size();
      std::ranges::move(results, std::back_inserter(waiting[batch].second));
      for (; waiting.contains(next) && waiting[next].first; waiting.erase(next++)) {
        for (const auto& measured : waiting[next].second) {
          std::apply(merge, measured);
        }
      }
    });
  }

  /// One read: `count` whole tensors from `tensor` on or, if `count` is 0, one tile of that tensor.
  struct Batch {
    std::size_t tensor = 0;
    std::size_t count = 0;
    std::int64_t tile = 0;
  };

  struct TileSum {
    std::uint32_t crc = 0;
    std::uint32_t bytes = 0;
  };

  const TensorInfo& tensor_at(std::size_t group, std::size_t side = 0) const {
    return *tensors_[group * readers_.size() + side];
  }
  std::uint64_t memory_per_element(std::size_t group) const;
  std::int64_t tile_elements(std::size_t group) const;
  void run(Order order, const BatchVisitor& visit) const;
  /// Returns how many bytes that was, as TensorInfo::bytes counts them.
  /// With `sums`, it leaves there for each checkpoint the checksum of a tile that it read unchecked.
  std::uint64_t read_batch(std::size_t index, Order order, Scratch& scratch, const BatchVisitor& visit,
                           std::span<std::optional<TileSum>> sums) const;
  /// `sums` are by batch and then by checkpoint.
  void check_sums(std::span<const std::optional<TileSum>> sums) const;

  std::span<const Reader> readers_;
  std::span<const TensorInfo* const> tensors_;
  IoOptions io_;
  std::vector<Batch> batches_;
};

}  // namespace tensorkeep
