#include "saver/device_memory.h"

#include <algorithm>

#include "checkpoint/open_checkpoint.h"
#include "core/parallel.h"
#include "tensor/allocation.h"
#include "tensor/copy.h"

namespace tensorkeep::train {
namespace {

Tiling device_tiles(DType dtype, const Shape& shape) {
  return {shape, static_cast<std::int64_t>(kDeviceTileBytes / element_size(dtype))};
}

}  // namespace

StreamedTensor stream_from(std::shared_ptr<const DeviceMemory> memory, DType dtype, Shape shape) {
  return {
      dtype, std::move(shape),
      [memory = std::move(memory)](const Slice& part, const MutableTensorView& out) { memory->copy_out(part, out); },
      kDeviceTileBytes};
}

Tensor copy_to_host(const DeviceMemory& memory, DType dtype, const Shape& shape) {
  Tensor copy = allocate_tensor(dtype, shape);
  const Tiling tiles = device_tiles(dtype, shape);
  for (std::int64_t index = 0; index < tiles.size(); ++index) {
    const Box box = tiles[index];
    memory.copy_out(box, {dtype, shape_of(box), subview(copy.mutable_view(), box).data});
  }
  return copy;
}

void assign_variable(const Variable& variable, const TensorView& values) {
  const DeviceMemory* memory = variable.options().device_memory.get();
  if (memory == nullptr) {
    copy_elements(values, variable.value());
    return;
  }
  const Tiling tiles = device_tiles(values.dtype, values.shape);
  for (std::int64_t index = 0; index < tiles.size(); ++index) {
    const Box box = tiles[index];
    memory->copy_in(box, Tensor::copy_of(subview(values, box)).view());
  }
}

TiledRead read_to_device(ReadRequest request, const DeviceMemory& memory) {
  return {std::move(request), [&memory](const Box& box, const TensorView& tile) { memory.copy_in(box, tile); }};
}

void read_in_tiles(const Reader& reader, std::span<const TiledRead> reads) {
  if (reads.empty()) {
    return;
  }
  struct Tile {
    const TiledRead* read;
    DType dtype;
    Box box;
    Box stored;
  };
  std::vector<Tile> tiles;
  std::uint64_t total = 0;
  for (const TiledRead& read : reads) {
    const TensorInfo& tensor = reader.info(read.request.name);
    const Box wanted = resolve(read.request.slice, tensor.shape);
    const Tiling tiling = device_tiles(tensor.dtype, shape_of(wanted));
    for (std::int64_t index = 0; index < tiling.size(); ++index) {
      tiles.push_back({&read, tensor.dtype, tiling[index], offset_by(tiling[index], wanted)});
    }
    total += byte_size(tensor.dtype, shape_of(wanted));
  }
  const IoOptions& io = OpenCheckpoint::of(reader).options().io;
  Progress progress(io, total);
  parallel_for(tiles.size(), thread_count(io.threads), [&](std::size_t index, Scratch& scratch) {
    const Tile& tile = tiles[index];
    const std::uint64_t bytes = byte_size(tile.dtype, shape_of(tile.box));
    const MutableTensorView buffer{tile.dtype, shape_of(tile.box), scratch.take(bytes).data()};
    reader.read_into(tile.read->request.name, buffer, tile.stored);
    tile.read->take(tile.box, buffer);
    progress.advance(bytes);
  });
}

}  // namespace tensorkeep::train
