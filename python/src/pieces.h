#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>

#include "saver/device_memory.h"

/// What the adapters in `tensorkeep._arrays` hand to the engine. Call these with the GIL held.
namespace tensorkeep::python {

namespace nb = nanobind;

struct DeviceArray {
  /// The dtype and shape, with no elements.
  TensorView type;
  /// It may be used and dropped without the GIL.
  std::shared_ptr<const train::DeviceMemory> memory;
};

/// Nothing unless `array` is an `_adapter.DeviceArray`.
std::optional<DeviceArray> device_array_from_python(nb::handle array);

/// From None, a `shape_and_slice` string, or a pair of the whole shape and the offset of a part of shape `part`.
ShapeAndSlice box_from_python(nb::handle box, const Shape& part);

/// For a handler: throws the Error of the same type if `error` is one of the package's own, and otherwise `error`.
[[noreturn]] void rethrow_refusal(const nb::python_error& error);

/// Calls into Python. The engine adds the name of an object to an Error, but cannot add it to a Python exception.
template <typename Call>
nb::object passing_refusals_on(const Call& call) {
  try {
    return call();
  } catch (const nb::python_error& error) {
    rethrow_refusal(error);
  }
}

void bind_pieces(nb::module_& module);

}  // namespace tensorkeep::python
