#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "tensor/box.h"
#include "tensorkeep/reader.h"
#include "tensorkeep/writer.h"

namespace tensorkeep {

/// A value of which any box can be computed on demand, in bounded memory, by any number of threads at once.
class TensorExpression {
 public:
  /// The most that is worth asking for at once.
  static constexpr std::uint64_t kLargestBatchBytes = std::uint64_t{32} << 20U;

  virtual ~TensorExpression() = default;

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }

  /// About how many bytes one element takes in memory, with what a string points to.
  std::uint64_t element_bytes() const { return element_bytes_; }

  /// How many elements to ask for at once, so that the source is not read more often than it must be.
  std::int64_t batch() const { return batch_; }

  /// Whether it can be computed only once a Spill has been written.
  bool needs_spill() const { return needs_spill_; }

  /// Fills `out`, which may have any strides, with the non-empty `box`.
  virtual void fill(const Box& box, const MutableTensorView& out) const = 0;

 protected:
  TensorExpression(DType dtype, Shape shape, std::uint64_t element_bytes, std::uint64_t batch, bool needs_spill);

  /// Takes all but the shape from `input`.
  TensorExpression(const TensorExpression& input, Shape shape)
      : TensorExpression(input.dtype(), std::move(shape), input.element_bytes(), input.batch(), input.needs_spill()) {}

 private:
  DType dtype_;
  bool needs_spill_;
  Shape shape_;
  std::uint64_t element_bytes_;
  std::int64_t batch_;
};

using Lazy = std::shared_ptr<const TensorExpression>;

/// `reader` must outlive the result.
Lazy lazy_stored(const Reader& reader, const TensorInfo& tensor);

/// Sets `lost`, which must outlive the result, if it meets a value that `dtype` cannot express.
Lazy lazy_cast(Lazy input, DType dtype, std::atomic<bool>& lost);

/// Axis `i` of the result is axis `axes[i]` of the input.
Lazy lazy_permuted(Lazy input, const std::vector<std::size_t>& axes);

/// The same elements in row-major order. `shape` must have as many.
Lazy lazy_reshaped(Lazy input, Shape shape);

/// The inputs must agree in dtype, and in shape on every other axis.
Lazy lazy_concatenated(std::vector<Lazy> inputs, std::size_t axis);

Lazy lazy_part(Lazy input, Box box);

/// Cuts `axis` into as many equal blocks as the permutation `order` has entries, which must be possible. Block `i` of
/// the result is block `order[i]` of the input.
Lazy lazy_reordered(Lazy input, std::size_t axis, std::vector<std::size_t> order);

/// Every element is `number`. Throws UnsupportedError if `dtype` cannot express it.
Lazy lazy_constant(DType dtype, Shape shape, double number);

/// The first input plus `sign` times each of the others. All are float64 and have one shape.
Lazy lazy_sum(std::vector<Lazy> inputs, double sign);

/// Reads the numeric `value` until it meets an element other than `number`.
bool is_constant(const Lazy& value, double number);

/// `value` must outlive the result.
StreamedTensor stream_of(const TensorExpression& value);

/// `values[axes[0]]`, `values[axes[1]]` and so on.
template <typename T>
std::vector<T> in_order_of(const std::vector<std::size_t>& axes, const std::vector<T>& values) {
  std::vector<T> ordered;
  ordered.reserve(axes.size());
  for (const std::size_t axis : axes) {
    ordered.push_back(values[axis]);
  }
  return ordered;
}

/// The permutation that undoes `axes`.
std::vector<std::size_t> inverse_permutation(const std::vector<std::size_t>& axes);

}  // namespace tensorkeep
