#include "objects/snapshot.h"

#include "core/parallel.h"
#include "tensor/box.h"
#include "tensor/copy.h"

namespace tensorkeep::train {
namespace {

/// Large enough to outweigh starting a thread, and small enough for the threads to finish together.
constexpr std::uint64_t kSnapshotTaskBytes = std::uint64_t{4} << 20U;

/// Some whole values that follow each other, or one tile of a large one.
struct SnapshotTask {
  std::size_t first = 0;
  std::size_t count = 0;
  Box tile{};
};

std::uint64_t number_bytes(const TensorView& view) {
  return holds_strings(view.dtype) ? 0 : byte_size(view.dtype, view.shape);
}

std::vector<SnapshotTask> plan_snapshot(std::span<const TensorView> views) {
  std::vector<SnapshotTask> tasks;
  std::uint64_t batched = kSnapshotTaskBytes;
  for (std::size_t index = 0; index < views.size(); ++index) {
    const std::uint64_t bytes = number_bytes(views[index]);
    if (bytes > 2 * kSnapshotTaskBytes) {
      const Tiling tiles(views[index].shape, kSnapshotTaskBytes / element_size(views[index].dtype));
      for (std::int64_t tile = 0; tile < tiles.size(); ++tile) {
        tasks.push_back({index, 1, tiles[tile]});
      }
      batched = kSnapshotTaskBytes;
      continue;
    }
    if (batched >= kSnapshotTaskBytes) {
      tasks.push_back({index});
      batched = 0;
    }
    ++tasks.back().count;
    batched += bytes;
  }
  return tasks;
}

}  // namespace

void Snapshot::take(std::span<TensorView> views, std::span<std::shared_ptr<const DeviceMemory>> devices, int threads) {
  constexpr std::uint64_t kCacheLineBytes = 64;
  std::vector<std::uint64_t> offsets;
  std::uint64_t total = 0;
  for (std::size_t index = 0; index < views.size(); ++index) {
    const TensorView& view = views[index];
    if (!devices[index]) {
      validate(view);
    }
    const std::uint64_t bytes = number_bytes(view);
    // Whole pages let storage write a large value without another copy.
    offsets.push_back(round_up(total, bytes >= 64 * kPageBytes ? kPageBytes : kCacheLineBytes));
    total = offsets.back() + bytes;
  }
  char* memory = numbers_.take(total + 1).data();

  strings_.clear();
  std::vector<MutableTensorView> copies;
  copies.reserve(views.size());
  for (std::size_t index = 0; index < views.size(); ++index) {
    const TensorView& view = views[index];
    void* place =
        holds_strings(view.dtype) ? strings_.emplace_back(view.dtype, view.shape).data() : memory + offsets[index];
    copies.push_back({view.dtype, view.shape, place});
  }

  const std::vector<SnapshotTask> tasks = plan_snapshot(views);
  parallel_for(tasks.size(), threads, [&](std::size_t number, Scratch&) {
    const SnapshotTask& task = tasks[number];
    for (std::size_t index = task.first; index < task.first + task.count; ++index) {
      if (devices[index]) {
        const Box box = task.tile.empty() ? whole_box(views[index].shape) : task.tile;
        devices[index]->copy_out(box, {views[index].dtype, shape_of(box), subview(copies[index], box).data});
      } else if (task.tile.empty()) {
        copy_elements(views[index], copies[index]);
      } else {
        copy_elements(subview(views[index], task.tile), subview(copies[index], task.tile));
      }
    }
  });
  for (std::size_t index = 0; index < views.size(); ++index) {
    views[index] = {copies[index].dtype, std::move(copies[index].shape), copies[index].data};
    devices[index] = nullptr;
  }
}

}  // namespace tensorkeep::train
