#include "tools/common/tensor_expression.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "checkpoint/open_checkpoint.h"
#include "codec/checksums.h"
#include "core/memory.h"
#include "tensor/allocation.h"
#include "tensor/cast.h"
#include "tensor/copy.h"
#include "tools/common/tool_input.h"

namespace tensorkeep {
namespace {

/// How many elements of `input` to hold at once on the way to a caller, who has a batch of its own.
std::int64_t tile_elements_of(const TensorExpression& input) {
  const auto most = static_cast<std::int64_t>(TensorExpression::kLargestBatchBytes / 2 / input.element_bytes());
  return std::clamp<std::int64_t>(most, 1, input.batch());
}

/// Memory for `count` elements. A thread reuses a small one for numbers, since new pages cost more than a cast.
class TileBuffer {
 public:
  TileBuffer(DType dtype, std::int64_t count) {
    const std::uint64_t bytes = count * element_size(dtype);
    if (holds_strings(dtype) || bytes > format::kLargePieceBytes) {
      own_ = allocate_tensor(dtype, {count});
      data_ = own_.data();
    } else {
      data_ = reused_.emplace(std::exchange(idle_scratch(), {})).take(bytes).data();
    }
  }
  ~TileBuffer() {
    if (reused_) {
      idle_scratch() = std::move(*reused_);
    }
  }
  TileBuffer(const TileBuffer&) = delete;
  TileBuffer& operator=(const TileBuffer&) = delete;

  void* data() const { return data_; }

 private:
  static Scratch& idle_scratch() {
    thread_local Scratch scratch;
    return scratch;
  }

  Tensor own_;
  std::optional<Scratch> reused_;
  void* data_;
};

/// Passes `box` of `input` to `visit` a tile at a time, each with its place within the box.
template <typename Visit>
void for_each_lazy_tile(const TensorExpression& input, const Box& box, const Visit& visit) {
  const std::int64_t most = std::min(tile_elements_of(input), volume(box));
  const Tiling tiles(shape_of(box), most);
  const TileBuffer buffer(input.dtype(), most);
  for (std::int64_t index = 0; index < tiles.size(); ++index) {
    const Box tile = tiles[index];
    const MutableTensorView values{input.dtype(), shape_of(tile), buffer.data()};
    input.fill(offset_by(tile, box), values);
    visit(tile, TensorView(values));
  }
}

class StoredValue final : public TensorExpression {
 public:
  StoredValue(const Reader& reader, const TensorInfo& tensor, std::uint64_t element_bytes)
      : TensorExpression(tensor.dtype, tensor.shape, element_bytes, batch_bytes(reader, tensor) / element_bytes, false),
        reader_(reader),
        tensor_(tensor) {}

  void fill(const Box& box, const MutableTensorView& out) const override { reader_.read_into(tensor_.name, out, box); }

 private:
  /// A small batch stays in cache. But a piece that is not large has one checksum, so any read of it reads it all, and
  /// if slices lie side by side, every batch touches each of them.
  static std::uint64_t batch_bytes(const Reader& reader, const TensorInfo& tensor) {
    constexpr std::uint64_t kInCacheBytes = std::uint64_t{1} << 20U;
    const auto cuts_rows = [&](const Slice& slice) {
      const Shape sizes = shape_of(resolve(slice, tensor.shape));
      return !sizes.empty() && !std::equal(sizes.begin() + 1, sizes.end(), tensor.shape.begin() + 1);
    };
    if (std::ranges::any_of(tensor.slices, cuts_rows)) {
      return kLargestBatchBytes;
    }
    const std::uint64_t request = OpenCheckpoint::of(reader).source().files().storage().traits().request_bytes;
    if (!tensor.slices.empty() || tensor.bytes <= format::kLargePieceBytes) {
      return std::max(format::kLargePieceBytes, request);
    }
    return round_up(std::max(kInCacheBytes, request), holds_strings(tensor.dtype) ? 1 : clean_cut_bytes(tensor));
  }

  /// A batch that ends within a row is fetched as several boxes, and each reads the whole chunk that they share. So
  /// batches are multiples of both a row and a chunk, unless that would make them large.
  static std::uint64_t clean_cut_bytes(const TensorInfo& tensor) {
    const std::uint64_t row = tensor.bytes / tensor.shape[0];
    const std::uint64_t chunks = row / std::gcd(row, format::kChunkBytes);
    return (chunks <= format::chunk_count(format::kLargePieceBytes) ? chunks : 1) * format::kChunkBytes;
  }

  const Reader& reader_;
  const TensorInfo& tensor_;
};

class CastValue final : public TensorExpression {
 public:
  CastValue(Lazy input, DType dtype, std::atomic<bool>& lost)
      : TensorExpression(dtype, input->shape(), element_size(dtype), input->batch(), input->needs_spill()),
        input_(std::move(input)),
        lost_(lost) {}

  void fill(const Box& box, const MutableTensorView& out) const override {
    for_each_lazy_tile(*input_, box, [&](const Box& tile, const TensorView& values) {
      const MutableTensorView target = subview(out, tile);
      const bool in_place = is_dense(target);
      Tensor dense = in_place ? Tensor() : allocate_tensor(dtype(), values.shape);
      if (cast_elements(values.dtype, values.data, dtype(), in_place ? target.data : dense.data(), volume(tile)) > 0) {
        lost_ = true;
      }
      if (!in_place) {
        copy_elements(dense.view(), target);
      }
    });
  }

 private:
  Lazy input_;
  std::atomic<bool>& lost_;
};

class PermutedValue final : public TensorExpression {
 public:
  /// A batch of the result is spread over all of the input, so batches are as large as they may be.
  PermutedValue(Lazy input, const std::vector<std::size_t>& axes)
      : TensorExpression(input->dtype(), in_order_of(axes, input->shape()), input->element_bytes(), kLargestBatchBytes,
                         input->needs_spill()),
        input_(std::move(input)),
        inverse_(inverse_permutation(axes)) {}

  void fill(const Box& box, const MutableTensorView& out) const override {
    const Strides strides = out.strides.empty() ? dense_strides(out.dtype, out.shape) : out.strides;
    const MutableTensorView as_input{out.dtype, in_order_of(inverse_, out.shape), out.data,
                                     in_order_of(inverse_, strides)};
    for_each_lazy_tile(*input_, in_order_of(inverse_, box), [&](const Box& tile, const TensorView& values) {
      copy_elements(values, subview(as_input, tile));
    });
  }

 private:
  Lazy input_;
  std::vector<std::size_t> inverse_;
};

class ReshapedValue final : public TensorExpression {
 public:
  ReshapedValue(Lazy input, Shape shape) : TensorExpression(*input, std::move(shape)), input_(std::move(input)) {}

  /// The two shapes have only runs of positions in common, so this fetches the run that spans the box.
  void fill(const Box& box, const MutableTensorView& out) const override {
    const std::int64_t first = first_position(box, shape());
    const std::int64_t end = end_position(box, shape());
    if (end - first == volume(box) && is_dense(out)) {
      fetch_run(first, end - first, out.data);
      return;
    }
    const std::int64_t step = std::min(tile_elements_of(*input_), end - first);
    const TileBuffer buffer(dtype(), step);
    for (std::int64_t position = first; position < end; position += step) {
      for (const Box& run : boxes_of_run(shape(), position, std::min(step, end - position))) {
        if (const std::optional<Box> common = intersect(run, box)) {
          fetch_run(first_position(run, shape()), volume(run), buffer.data());
          copy_elements(subview(TensorView{dtype(), shape_of(run), buffer.data()}, relative_to(*common, run)),
                        subview(out, relative_to(*common, box)));
        }
      }
    }
  }

 private:
  void fetch_run(std::int64_t first, std::int64_t count, void* out) const {
    for (const Box& box : boxes_of_run(input_->shape(), first, count)) {
      input_->fill(box, {dtype(), shape_of(box), out});
      out = static_cast<char*>(out) + volume(box) * element_size(dtype());
    }
  }

  Lazy input_;
};

class ConcatenatedValue final : public TensorExpression {
 public:
  ConcatenatedValue(std::vector<Lazy> inputs, std::size_t axis, Shape shape, std::uint64_t batch)
      : TensorExpression(inputs[0]->dtype(), std::move(shape),
                         std::ranges::max(inputs, {}, &TensorExpression::element_bytes)->element_bytes(), batch,
                         std::ranges::any_of(inputs, &TensorExpression::needs_spill)),
        inputs_(std::move(inputs)),
        axis_(axis) {}

  void fill(const Box& box, const MutableTensorView& out) const override {
    Box place = whole_box(shape());
    for (const Lazy& input : inputs_) {
      place[axis_].length = input->shape()[axis_];
      if (const std::optional<Box> common = intersect(place, box)) {
        input->fill(relative_to(*common, place), subview(out, relative_to(*common, box)));
      }
      place[axis_].start += place[axis_].length;
    }
  }

 private:
  std::vector<Lazy> inputs_;
  std::size_t axis_;
};

class PartOfValue final : public TensorExpression {
 public:
  PartOfValue(Lazy input, Box box)
      : TensorExpression(*input, shape_of(box)), input_(std::move(input)), box_(std::move(box)) {}

  void fill(const Box& box, const MutableTensorView& out) const override { input_->fill(offset_by(box, box_), out); }

 private:
  Lazy input_;
  Box box_;
};

class ReorderedValue final : public TensorExpression {
 public:
  /// A batch of the result may be spread over all of the input, so batches are as large as they may be.
  ReorderedValue(Lazy input, std::size_t axis, std::vector<std::size_t> order)
      : TensorExpression(input->dtype(), input->shape(), input->element_bytes(), kLargestBatchBytes,
                         input->needs_spill()),
        input_(std::move(input)),
        axis_(axis),
        block_(shape()[axis] / std::ssize(order)),
        order_(std::move(order)),
        inverse_(inverse_permutation(order_)) {}

  /// A few blocks are fetched one by one. For more, one pass over the input costs less than a read for each.
  void fill(const Box& box, const MutableTensorView& out) const override {
    constexpr std::int64_t kFewBlocks = 8;
    const auto [first, end] = blocks_of(box);
    if (end - first <= kFewBlocks && box[axis_].length < shape()[axis_]) {
      for (std::int64_t block = first; block < end; ++block) {
        const Box part = within_block(box, block);
        input_->fill(moved(part, block, order_[block]), subview(out, relative_to(part, box)));
      }
      return;
    }
    const auto [lowest, highest] = std::minmax_element(order_.begin() + first, order_.begin() + end);
    Box span = box;
    span[axis_].start = *lowest * block_;
    span[axis_].length = (*highest + 1) * block_ - span[axis_].start;
    for_each_lazy_tile(*input_, span, [&](const Box& tile, const TensorView& values) {
      scatter(offset_by(tile, span), values, box, out);
    });
  }

 private:
  /// Copies those `values` of the box `held` of the input that belong in the box `wanted` of the result.
  void scatter(const Box& held, const TensorView& values, const Box& wanted, const MutableTensorView& out) const {
    const auto [first_wanted, end_wanted] = blocks_of(wanted);
    const auto [first, end] = blocks_of(held);
    for (std::int64_t block = first; block < end; ++block) {
      const auto place = static_cast<std::int64_t>(inverse_[block]);
      if (place < first_wanted || place >= end_wanted) {
        continue;
      }
      if (const std::optional<Box> part = intersect(moved(within_block(held, block), block, place), wanted)) {
        copy_elements(subview(values, relative_to(moved(*part, place, block), held)),
                      subview(out, relative_to(*part, wanted)));
      }
    }
  }

  /// The first block that `box` touches, and one past the last.
  std::pair<std::int64_t, std::int64_t> blocks_of(const Box& box) const {
    return {box[axis_].start / block_, (box[axis_].start + box[axis_].length - 1) / block_ + 1};
  }

  Box within_block(Box box, std::int64_t block) const {
    const std::int64_t end = std::min(box[axis_].start + box[axis_].length, (block + 1) * block_);
    box[axis_].start = std::max(box[axis_].start, block * block_);
    box[axis_].length = end - box[axis_].start;
    return box;
  }

  Box moved(Box box, std::int64_t from_block, std::int64_t to_block) const {
    box[axis_].start += (to_block - from_block) * block_;
    return box;
  }

  Lazy input_;
  std::size_t axis_;
  std::int64_t block_;
  std::vector<std::size_t> order_;
  std::vector<std::size_t> inverse_;
};

class ConstantValue final : public TensorExpression {
 public:
  ConstantValue(DType dtype, Shape shape, double number)
      : TensorExpression(dtype, std::move(shape), element_size(dtype), format::kChunkBytes, false),
        element_(dtype, {}) {
    double stored = 0;
    if (is_numeric(dtype)) {
      cast_elements(DType::kFloat64, &number, dtype, element_.data(), 1);
      cast_elements(dtype, element_.data(), DType::kFloat64, &stored, 1);
    }
    if (!is_numeric(dtype) || stored != number) {
      throw UnsupportedError(fmt::format("{} cannot hold the number {}", dtype_name(dtype), number));
    }
  }

  void fill(const Box& /*box*/, const MutableTensorView& out) const override {
    copy_elements({dtype(), out.shape, element_.data(), Strides(out.shape.size(), 0)}, out);
  }

 private:
  Tensor element_;
};

class SumValue final : public TensorExpression {
 public:
  SumValue(std::vector<Lazy> inputs, double sign)
      : TensorExpression(DType::kFloat64, inputs[0]->shape(), sizeof(double),
                         std::min<std::uint64_t>(inputs[0]->batch(), format::kLargePieceBytes / sizeof(double)),
                         std::ranges::any_of(inputs, &TensorExpression::needs_spill)),
        inputs_(std::move(inputs)),
        sign_(sign) {}

  void fill(const Box& box, const MutableTensorView& out) const override {
    const std::int64_t most = std::min(batch(), volume(box));
    const Tiling tiles(shape_of(box), most);
    std::vector<double> sums(most);
    std::vector<double> terms(most);
    for (std::int64_t index = 0; index < tiles.size(); ++index) {
      const Box tile = tiles[index];
      inputs_[0]->fill(offset_by(tile, box), {dtype(), shape_of(tile), sums.data()});
      for (const Lazy& input : std::span(inputs_).subspan(1)) {
        input->fill(offset_by(tile, box), {dtype(), shape_of(tile), terms.data()});
        std::ranges::transform(sums, terms, sums.begin(), [&](double sum, double term) { return sum + sign_ * term; });
      }
      copy_elements({dtype(), shape_of(tile), sums.data()}, subview(out, tile));
    }
  }

 private:
  std::vector<Lazy> inputs_;
  double sign_;
};

}  // namespace

TensorExpression::TensorExpression(DType dtype, Shape shape, std::uint64_t element_bytes, std::uint64_t batch,
                                   bool needs_spill)
    : dtype_(dtype),
      needs_spill_(needs_spill),
      shape_(std::move(shape)),
      element_bytes_(element_bytes),
      batch_(
          static_cast<std::int64_t>(std::max<std::uint64_t>(std::min(batch, kLargestBatchBytes / element_bytes), 1))) {}

Lazy lazy_stored(const Reader& reader, const TensorInfo& tensor) {
  return std::make_shared<StoredValue>(reader, tensor, bytes_per_element(tensor));
}

Lazy lazy_cast(Lazy input, DType dtype, std::atomic<bool>& lost) {
  return std::make_shared<CastValue>(std::move(input), dtype, lost);
}

Lazy lazy_permuted(Lazy input, const std::vector<std::size_t>& axes) {
  return std::ranges::is_sorted(axes) ? input : std::make_shared<PermutedValue>(std::move(input), axes);
}

Lazy lazy_reshaped(Lazy input, Shape shape) {
  return std::make_shared<ReshapedValue>(std::move(input), std::move(shape));
}

Lazy lazy_concatenated(std::vector<Lazy> inputs, std::size_t axis) {
  Shape shape = inputs[0]->shape();
  shape[axis] = 0;
  std::uint64_t batch = 0;
  for (const Lazy& input : inputs) {
    if (__builtin_add_overflow(shape[axis], input->shape()[axis], &shape[axis])) {
      throw UnsupportedError("the concatenated axis would be too long");
    }
    batch += input->batch();
  }
  return std::make_shared<ConcatenatedValue>(std::move(inputs), axis, std::move(shape), batch);
}

Lazy lazy_part(Lazy input, Box box) { return std::make_shared<PartOfValue>(std::move(input), std::move(box)); }

Lazy lazy_reordered(Lazy input, std::size_t axis, std::vector<std::size_t> order) {
  return std::make_shared<ReorderedValue>(std::move(input), axis, std::move(order));
}

Lazy lazy_constant(DType dtype, Shape shape, double number) {
  return std::make_shared<ConstantValue>(dtype, std::move(shape), number);
}

Lazy lazy_sum(std::vector<Lazy> inputs, double sign) { return std::make_shared<SumValue>(std::move(inputs), sign); }

bool is_constant(const Lazy& value, double number) {
  std::atomic<bool> lost = false;
  const Lazy wide = lazy_cast(value, DType::kFloat64, lost);
  const Tiling tiles(value->shape(), wide->batch());
  std::vector<double> elements;
  for (std::int64_t index = 0; index < tiles.size(); ++index) {
    elements.resize(volume(tiles[index]));
    wide->fill(tiles[index], {DType::kFloat64, shape_of(tiles[index]), elements.data()});
    if (lost || std::ranges::count(elements, number) != std::ssize(elements)) {
      return false;
    }
  }
  return true;
}

StreamedTensor stream_of(const TensorExpression& value) {
  return {value.dtype(), value.shape(),
          [&value](const Slice& part, const MutableTensorView& out) {
            if (volume(part) > 0) {
              value.fill(part, out);
            }
          },
          value.batch() * value.element_bytes(),
          (value.element_bytes() - element_size(value.dtype())) * element_count(value.shape())};
}

std::vector<std::size_t> inverse_permutation(const std::vector<std::size_t>& axes) {
  std::vector<std::size_t> inverse(axes.size());
  for (std::size_t position = 0; position < axes.size(); ++position) {
    inverse[axes[position]] = position;
  }
  return inverse;
}

}  // namespace tensorkeep
