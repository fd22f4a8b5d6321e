#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "tensorkeep/dtype.h"
#include "tensorkeep/slice.h"

namespace tensorkeep {

/// The distance in bytes between neighbours along each axis; it may be zero or negative. Empty means dense row-major.
using Strides = std::vector<std::int64_t>;

/// Elements that someone else owns, for reading.
struct TensorView {
  DType dtype = DType::kFloat32;
  Shape shape{};
  /// The element at index zero on every axis.
  const void* data = nullptr;
  Strides strides{};
  /// The numbers are big-endian. Their logical values are what gets stored.
  bool byte_swapped = false;
};

/// Elements that someone else owns, for writing.
struct MutableTensorView {
  DType dtype = DType::kFloat32;
  Shape shape{};
  /// The element at index zero on every axis.
  void* data = nullptr;
  Strides strides{};

  operator TensorView() const { return {dtype, shape, data, strides}; }  // NOLINT(google-explicit-constructor)
};

namespace detail {
void require_element_count(const Shape& shape, std::size_t count);
void require_element_type(DType held, DType wanted);
}  // namespace detail

/// Views a vector, array or span as a row-major tensor: a MutableTensorView unless its elements are const.
/// Throws InvalidArgumentError if `shape` has another number of elements.
template <std::ranges::contiguous_range Range>
requires std::ranges::borrowed_range<Range>
auto view_of(Range&& values, Shape shape) {
  using Element = std::remove_reference_t<std::ranges::range_reference_t<Range>>;
  using View = std::conditional_t<std::is_const_v<Element>, TensorView, MutableTensorView>;
  detail::require_element_count(shape, std::ranges::size(values));
  return View{dtype_of<Element>(), std::move(shape), std::ranges::data(values)};
}

/// Views a vector, array or span as a tensor of one axis.
template <std::ranges::contiguous_range Range>
requires std::ranges::borrowed_range<Range>
auto view_of(Range&& values) { return view_of(values, {static_cast<std::int64_t>(std::ranges::size(values))}); }

/// Dense row-major elements in memory of their own. A Tensor is a handle: its copies share the elements.
class Tensor {
 public:
  /// A float32 tensor of shape [0].
  Tensor() = default;

  /// Zeros, or empty strings.
  Tensor(DType dtype, Shape shape);

  /// Adopts dense row-major elements, which live as long as `data` does.
  Tensor(DType dtype, Shape shape, std::shared_ptr<void> data)
      : dtype_(dtype), shape_(std::move(shape)), data_(std::move(data)) {}

  /// A dense copy of the logical values of `source`.
  static Tensor copy_of(const TensorView& source);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const void* data() const { return data_.get(); }
  void* data() { return data_.get(); }

  TensorView view() const { return {dtype_, shape_, data()}; }
  MutableTensorView mutable_view() { return {dtype_, shape_, data()}; }

  /// The elements as `T`. Throws MismatchError if they are of another type; `std::string` also fits a variant.
  template <typename T>
  std::span<const T> values() const {
    detail::require_element_type(dtype_, dtype_of<T>());
    return {static_cast<const T*>(data()), static_cast<std::size_t>(element_count(shape_))};
  }
  template <typename T>
  std::span<T> mutable_values() {
    return {static_cast<T*>(data()), values<T>().size()};
  }

 private:
  DType dtype_ = DType::kFloat32;
  Shape shape_{0};
  std::shared_ptr<void> data_;
};

}  // namespace tensorkeep
