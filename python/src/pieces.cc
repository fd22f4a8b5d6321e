#include "pieces.h"

#include <fmt/core.h>

#include "arrays.h"
#include "callbacks.h"
#include "conversions.h"
#include "core/errors.h"
#include "core/text.h"
#include "tools/common/tensor_names.h"

namespace tensorkeep::python {
namespace {

class PythonDeviceMemory : public train::DeviceMemory {
 public:
  explicit PythonDeviceMemory(nb::handle array) : array_(nb::borrow(array)) {}

  void copy_out(const Box& box, const MutableTensorView& out) const override { call("copy_out", box, out); }
  void copy_in(const Box& box, const TensorView& in) const override { call("copy_in", box, in); }

 private:
  void call(const char* method, const Box& box, const TensorView& host) const {
    if (element_count(host.shape) == 0) {
      return;
    }
    Shape offset;
    for (const Extent& extent : box) {
      offset.push_back(extent.start);
    }
    const Tensor borrowed(host.dtype, host.shape, {std::shared_ptr<void>(), const_cast<void*>(host.data)});
    call_python([&] { array_.attr(method)(shape_to_python(offset), array_to_python(borrowed)); });
  }

  HeldObject array_;
};

/// Each target is a name, a DeviceArray and its box. With `only_check`, nothing is read.
void fill_device_arrays(const Reader& reader, const nb::list& targets, bool only_check) {
  std::vector<DeviceArray> arrays;
  std::vector<train::TiledRead> reads;
  const TensorNames known(reader);
  for (const nb::handle target : targets) {
    const std::string name = name_from_python(target[0]);
    const TensorInfo& tensor = *without_gil([&] { return &known.info(name); });
    const auto plan = [&] {
      const DeviceArray& array = arrays.emplace_back(device_array_from_python(target[1]).value());
      const ShapeAndSlice part = box_from_python(target[2], array.type.shape);
      const Shape& shape = part.slice.empty() ? array.type.shape : part.shape;
      if (tensor.dtype != array.type.dtype || tensor.shape != shape) {
        throw MismatchError(fmt::format("it is {} {}, but the destination is {} {}", dtype_name(tensor.dtype),
                                        shape_text(tensor.shape), dtype_name(array.type.dtype), shape_text(shape)));
      }
      reads.push_back(train::read_to_device({tensor.name, resolve(part.slice, shape)}, *array.memory));
    };
    with_context([&] { return reader.path() + ": tensor " + quote(name); }, plan);
  }
  if (!only_check) {
    without_gil([&] { train::read_in_tiles(reader, reads); });
  }
}

/// Gives the array of a `Piece` these values. With `only_check`, it only compares their dtypes and shapes.
void copy_into_piece(nb::handle array, nb::handle values, bool only_check) {
  const InputArray source(values);
  const std::optional<DeviceArray> on_device = device_array_from_python(array);
  std::optional<OutputArray> on_host;
  const MutableTensorView place =
      on_device ? MutableTensorView{on_device->type.dtype, on_device->type.shape} : on_host.emplace(array).view();
  if (source.view().dtype != place.dtype || source.view().shape != place.shape) {
    throw MismatchError(fmt::format("a stored value is {} {}, but the variable that it is for is {} {}",
                                    dtype_name(source.view().dtype), shape_text(source.view().shape),
                                    dtype_name(place.dtype), shape_text(place.shape)));
  }
  if (only_check) {
    return;
  }
  train::assign_variable({"", place, {.device_memory = on_device ? on_device->memory : nullptr}}, source.view());
  if (on_host) {
    on_host->finish();
  }
}

template <typename Kind>
void throw_if_named(const nb::python_error& error, const char* kind) {
  if (error.matches(nb::module_::import_("tensorkeep._errors").attr(kind))) {
    throw Kind(name_from_python(nb::str(error.value())));
  }
}

}  // namespace

std::optional<DeviceArray> device_array_from_python(nb::handle array) {
  // Never released, since it would outlive the interpreter. No guard is held over the import, which may let go of the
  // GIL.
  static nb::handle base;
  if (!base.is_valid()) {
    base = nb::object(nb::module_::import_("tensorkeep._arrays._adapter").attr("DeviceArray")).release();
  }
  if (PyType_IsSubtype(Py_TYPE(array.ptr()), reinterpret_cast<PyTypeObject*>(base.ptr())) == 0) {
    return std::nullopt;
  }
  return DeviceArray{{dtype_from_python(array.attr("dtype")), shape_from_python(array.attr("shape"))},
                     std::make_shared<PythonDeviceMemory>(array)};
}

ShapeAndSlice box_from_python(nb::handle box, const Shape& part) {
  if (box.is_none()) {
    return {};
  }
  if (nb::isinstance<nb::str>(box)) {
    return ShapeAndSlice::parse(name_from_python(box));
  }
  return {shape_from_python(box[0]), slice_at(box[1], part)};
}

void rethrow_refusal(const nb::python_error& error) {
  throw_if_named<InvalidArgumentError>(error, "InvalidArgumentError");
  throw_if_named<UnsupportedError>(error, "UnsupportedError");
  throw_if_named<MismatchError>(error, "MismatchError");
  throw_if_named<CorruptError>(error, "CorruptError");
  throw_if_named<NotFoundError>(error, "NotFoundError");
  throw;
}

void bind_pieces(nb::module_& module) {
  module.def("fill_device_arrays", fill_device_arrays);
  module.def("host_copy", [](nb::handle array) { return array_to_python(Tensor::copy_of(InputArray(array).view())); });
  module.def("copy_into", copy_into_piece);
}

}  // namespace tensorkeep::python
