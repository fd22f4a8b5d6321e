#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <vector>

#include "tensorkeep/reader.h"
#include "tensorkeep/tensor.h"

/// Arrays and dtypes, between Python and C++. Call these, and destroy these objects, with the GIL held.
/// NumPy is imported on first use, so that the command can do without it.
namespace tensorkeep::python {

namespace nb = nanobind;

/// The NumPy dtype for `dtype`: from ml_dtypes where NumPy has none, and `object` for strings. Quantized types and
/// variants are plain integers and objects, marked in the dtype's metadata so that they are saved as what they were.
nb::object dtype_to_python(DType dtype);

/// From a TensorFlow dtype name or anything that `numpy.dtype` takes. Throws UnsupportedError if no dtype matches.
DType dtype_from_python(nb::handle dtype);

/// A writable array that shares the tensor's numbers and keeps them alive. Strings are copied to `bytes` objects.
nb::object array_to_python(Tensor tensor);

/// Likewise, but read-only.
nb::object array_to_python(const MappedTensor& tensor);

/// As array_to_python for each.
nb::list arrays_to_python(std::vector<Tensor> tensors);

/// The slice that a value of `shape` takes at `offset` in a larger tensor.
/// Throws InvalidArgumentError if the two differ in rank.
Slice slice_at(nb::handle offset, const Shape& shape);

/// A Python value that is to be saved: a NumPy array, a DLPack array on the CPU, or whatever `numpy.asarray` takes,
/// such as a number, `bytes` or `str`. Numbers are borrowed, not copied. The view may be used without the GIL.
class InputArray {
 public:
  /// Throws UnsupportedError for a dtype or a device that cannot be saved.
  explicit InputArray(nb::handle value);

  const TensorView& view() const { return view_; }

  /// Gives up the view, whose elements then live as long as `owners` does. Many arrays take less memory this way.
  TensorView release_to(std::vector<nb::object>& owners) && {
    owners.push_back(std::move(owner_));
    return std::move(view_);
  }

 private:
  nb::object owner_;
  TensorView view_;
};

/// A Python array that is to be filled in place: a writable NumPy array or DLPack array on the CPU. The view may be
/// used without the GIL.
class OutputArray {
 public:
  /// Throws InvalidArgumentError for anything that cannot be written in place.
  explicit OutputArray(nb::handle array);

  const MutableTensorView& view() const { return view_; }

  /// Call once the view is filled. Strings reach their `object` array only now; for numbers it does nothing.
  void finish();

 private:
  nb::object owner_;
  std::optional<Tensor> strings_;
  MutableTensorView view_;
};

}  // namespace tensorkeep::python
