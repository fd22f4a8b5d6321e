#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "tensor/box.h"
#include "tensorkeep/reader.h"
#include "tensorkeep/variable.h"
#include "tensorkeep/writer.h"

/// Values that cannot be moved in one piece, because they lie on a GPU or must be converted on the way.
namespace tensorkeep::train {

/// Each thread holds one tile of this size, so one thread's copy overlaps another's write. It is large enough for a
/// copy over PCIe to reach its full speed.
constexpr std::uint64_t kDeviceTileBytes = std::uint64_t{4} << 20U;

/// Elements that this process cannot address. Any number of threads may call it at once, for boxes that are one
/// unbroken run in row-major order and do not overlap. The views are dense.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
  virtual void copy_out(const Box& box, const MutableTensorView& out) const = 0;
  virtual void copy_in(const Box& box, const TensorView& in) const = 0;
};

/// The elements of `memory`, for a Writer.
StreamedTensor stream_from(std::shared_ptr<const DeviceMemory> memory, DType dtype, Shape shape);

/// A copy in host memory of all the elements.
Tensor copy_to_host(const DeviceMemory& memory, DType dtype, const Shape& shape);

/// Gives a variable, wherever it lies, new values of its own dtype and shape.
void assign_variable(const Variable& variable, const TensorView& values);

struct TiledRead {
  ReadRequest request;
  /// Given each tile, in the stored dtype, and its place within what was requested. Several threads call it at once.
  std::function<void(const Box& box, const TensorView& tile)> take;
};

/// A read of numbers that goes straight to `memory`, which must outlive it.
TiledRead read_to_device(ReadRequest request, const DeviceMemory& memory);

/// Reads numbers while holding no more than one tile for each thread. A tile has passed its checksums before it is
/// taken. Throws as Reader::read does.
void read_in_tiles(const Reader& reader, std::span<const TiledRead> reads);

}  // namespace tensorkeep::train
