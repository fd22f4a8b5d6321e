#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/memory.h"
#include "tensor/box.h"
#include "tensorkeep/writer.h"

namespace tensorkeep {

/// One piece that is to be written: a whole tensor or a slice of one, in memory or streamed.
class WriteItem {
 public:
  static constexpr int kAnyShard = -1;

  /// Throws InvalidArgumentError if the name, the value or the placement is wrong in itself.
  WriteItem(std::string name, std::variant<TensorView, StreamedTensor> value, Placement placement);

  const std::string& name() const { return name_; }
  DType dtype() const;
  /// Of this piece.
  const Shape& shape() const;
  /// Of the tensor that it belongs to.
  const Shape& full_shape() const { return part_of_.slice.empty() ? shape() : part_of_.shape; }
  /// As the caller spelled it; empty for a whole tensor, which includes a slice that covers its tensor.
  const Slice& slice() const { return part_of_.slice; }

  int shard() const { return shard_; }
  void set_shard(int shard) { shard_ = shard; }

  /// The size of the numbers. For strings, an estimate.
  std::uint64_t bytes() const { return bytes_; }

  /// The elements, if they lie in memory as one dense run; otherwise null.
  const char* dense_data() const { return dense_data_; }

  /// How many elements to fetch at once.
  std::int64_t batch_elements() const;

  /// Fills the dense `out` with `count` elements from the row-major position `first` on.
  void fetch(std::int64_t first, std::int64_t count, void* out) const;

  /// Like fetch, for numbers and from the byte `offset` on. Only with dense_data may `out` start or end within an
  /// element.
  void fetch_bytes(std::uint64_t offset, std::span<char> out) const;

  /// Passes all elements to `visit` in row-major order, as dense runs of bounded size. Numbers are a copy, which no
  /// other thread can change between its checksum and its write. Strings may be the caller's own.
  void for_each_batch(const std::function<void(const void* elements, std::int64_t count)>& visit) const;

  /// The part `box` of this piece as an item of its own: a slice of the same tensor, in no shard yet.
  WriteItem part(const Box& box) const;

 private:
  std::string name_;
  std::variant<TensorView, StreamedTensor> value_;
  ShapeAndSlice part_of_;
  int shard_ = kAnyShard;
  std::uint64_t bytes_ = 0;
  const char* dense_data_ = nullptr;
};

/// All that a format needs in order to write a checkpoint.
struct WritePlan {
  std::shared_ptr<Storage> storage;
  std::string path;
  WriteOptions options;
  /// In the order added.
  std::vector<WriteItem> items;

  bool is_incremental() const { return options.incremental || !options.base.empty(); }
};

/// What check_pieces needs to know of a piece.
struct PieceInfo {
  std::string_view name;
  DType dtype;
  const Shape* full_shape;
  /// Empty for a whole tensor.
  const Slice* slice;
};

/// Throws InvalidArgumentError for a repeated name, or for slices of one tensor that overlap or disagree on its dtype
/// or shape. Holes are allowed.
void check_pieces(std::span<const PieceInfo> pieces);
void check_pieces(std::span<const WriteItem> items);

/// Throws InvalidArgumentError if slices that have passed check_pieces do not cover their tensor.
void refuse_holes(std::span<const WriteItem> items);

/// Fills data files in turn, up to WriteOptions::max_shard_bytes.
class ShardFiller {
 public:
  /// A `limit` of 0 is none.
  explicit ShardFiller(std::uint64_t limit) : limit_(limit) {}

  /// Returns false if `item` does not fit in the current file, and so starts the next.
  bool add(const WriteItem& item);

 private:
  std::uint64_t limit_;
  std::uint64_t used_ = 0;
};

/// Gives every item a shard, as `shards` and `max_shard_bytes` in the options ask, and returns the number of shards: at
/// least one. With `may_slice`, an item that is too large for a shard is replaced by slices if TensorFlow can join
/// them.
int assign_shards(WritePlan& plan, bool may_slice);

}  // namespace tensorkeep
