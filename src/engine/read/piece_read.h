#pragma once

#include <cstdint>

#include "engine/read/catalogue.h"
#include "tensor/box.h"

namespace tensorkeep {

/// One part of one stored piece, on its way to a caller. Positions count the piece's elements in row-major order.
struct PieceRead {
  const TensorInfo* tensor = nullptr;
  const format::Piece* piece = nullptr;
  /// The piece's slice as the file spells it, and the shape that results; null and the tensor's if it is stored whole.
  const Slice* slice = nullptr;
  const Shape* shape = nullptr;
  /// The part wanted, counted from the piece's corner; no extents for all of it.
  Box region{};
  /// Where it goes: the place of its first element, or null to check the bytes without keeping them.
  void* out = nullptr;
  /// Of `out`; empty if the part lies there as one dense run.
  Strides out_strides{};

  /// The positions from the first element wanted to one past the last.
  std::int64_t first() const { return region.empty() ? 0 : first_position(region, *shape); }
  std::int64_t end() const { return region.empty() ? element_count(*shape) : end_position(region, *shape); }

  std::int64_t wanted_count() const { return region.empty() ? element_count(*shape) : volume(region); }

  /// How many of the `count` elements from position `from` on are wanted.
  std::int64_t wanted_among(std::int64_t from, std::int64_t count) const;

  /// Where those elements go if all of them are wanted and lie side by side in `out`; otherwise null.
  void* place_of(std::int64_t from, std::int64_t count) const;

  /// Copies the wanted ones among those elements, given densely, to `out`.
  void deliver(std::int64_t from, std::int64_t count, const void* elements, bool byte_swapped = false) const;

  /// The share of TensorInfo::bytes that `count` elements stand for.
  std::uint64_t bytes_of(std::int64_t count) const;
};

}  // namespace tensorkeep
