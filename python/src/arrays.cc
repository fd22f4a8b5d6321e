#include "arrays.h"

#define NPY_NO_DEPRECATED_API NPY_API_VERSION
#include <fmt/core.h>
#include <numpy/arrayobject.h>

#include <map>

#include "conversions.h"
#include "core/text.h"
#include "dlpack.h"
#include "tensor/box.h"
#include "tensor/dtypes.h"

namespace tensorkeep::python {
namespace {

/// In a NumPy dtype's metadata, this key holds the name of a dtype that NumPy has no type for.
constexpr const char* kMarkKey = "tensorflow_dtype";

void require_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) {
    throw nb::python_error();
  }
}

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

nb::object make_numpy_dtype(DType dtype) {
  const nb::object make = nb::module_::import_("numpy").attr("dtype");
  const std::string name(dtype_name(dtype));
  if (dtype == DType::kString) {
    return make("O");
  }
  if (dtype == DType::kVariant || name.starts_with('q')) {
    nb::dict mark;
    mark[kMarkKey] = name.c_str();
    return make(dtype == DType::kVariant ? "O" : name.c_str() + 1, nb::arg("metadata") = mark);
  }
  const nb::object numpy_type =
      nb::getattr(nb::module_::import_("numpy"), dtype == DType::kBool ? "bool_" : name.c_str(), nb::none());
  return make(numpy_type.is_none() ? nb::object(nb::module_::import_("ml_dtypes").attr(name.c_str())) : numpy_type);
}

DType match_numpy_dtype(nb::handle numpy_dtype) {
  nb::object name = numpy_dtype.attr("name");
  const nb::object metadata = numpy_dtype.attr("metadata");
  const nb::object fields = numpy_dtype.attr("names");
  if (!metadata.is_none()) {
    name = metadata.attr("get")(kMarkKey, name);
  }
  // TensorFlow spells a quantized type as a record with one field, named after the type.
  if (!fields.is_none() && nb::len(fields) == 1 && name_from_python(fields[0]).starts_with('q')) {
    name = fields[0];
  }
  const auto* descr = reinterpret_cast<PyArray_Descr*>(numpy_dtype.ptr());
  const std::optional<DType> dtype = dtype_from_name(name_from_python(name));
  if (std::string_view("OSUT").find(descr->kind) != std::string_view::npos) {
    return dtype == DType::kVariant ? DType::kVariant : DType::kString;
  }
  if (!dtype || element_size(*dtype) != static_cast<std::size_t>(PyDataType_ELSIZE(descr))) {
    throw UnsupportedError(fmt::format("a checkpoint cannot hold the dtype {}", nb::str(numpy_dtype).c_str()));
  }
  return *dtype;
}

DType dtype_of_array(PyArrayObject* array) {
  // Most arrays share one of a few dtype objects, and asking one for its name takes microseconds. The references are
  // kept, so that an address cannot come to mean another dtype.
  constexpr std::size_t kMostRemembered = 64;
  static std::map<PyObject*, DType> remembered;
  auto* numpy_dtype = reinterpret_cast<PyObject*>(PyArray_DESCR(array));
  if (const auto found = remembered.find(numpy_dtype); found != remembered.end()) {
    return found->second;
  }
  const DType dtype = match_numpy_dtype(numpy_dtype);
  if (remembered.size() < kMostRemembered) {
    remembered.emplace(Py_NewRef(numpy_dtype), dtype);
  }
  return dtype;
}

MutableTensorView view_of_array(PyArrayObject* array, DType dtype) {
  const int rank = PyArray_NDIM(array);
  MutableTensorView view{dtype, {PyArray_DIMS(array), PyArray_DIMS(array) + rank}, PyArray_DATA(array)};
  if (!PyArray_IS_C_CONTIGUOUS(array)) {
    view.strides.assign(PyArray_STRIDES(array), PyArray_STRIDES(array) + rank);
  }
  return view;
}

/// A dense array over `data`, or with memory of its own if that is null.
nb::object make_array(DType dtype, const Shape& shape, const void* data, int flags) {
  static_assert(std::is_same_v<npy_intp, std::int64_t>);
  auto* descr = reinterpret_cast<PyArray_Descr*>(dtype_to_python(dtype).release().ptr());
  return take_result(PyArray_NewFromDescr(&PyArray_Type, descr, static_cast<int>(shape.size()), shape.data(), nullptr,
                                          const_cast<void*>(data), flags, nullptr));
}

template <typename Owner>
nb::object capsule_of(std::unique_ptr<Owner> owner) {
  nb::object capsule = take_result(PyCapsule_New(
      owner.get(), nullptr, [](PyObject* self) { delete static_cast<Owner*>(PyCapsule_GetPointer(self, nullptr)); }));
  static_cast<void>(owner.release());
  return capsule;
}

/// `owner` keeps `data` alive.
nb::object array_over(DType dtype, const Shape& shape, const void* data, int flags, nb::object owner) {
  require_numpy();
  if (!holds_strings(dtype)) {
    nb::object array = make_array(dtype, shape, data, flags);
    PyArray_SetBaseObject(as_array(array), owner.release().ptr());
    return array;
  }
  nb::object array = make_array(dtype, shape, nullptr, 0);
  auto** slots = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (const std::string& text : std::span(static_cast<const std::string*>(data), element_count(shape))) {
    Py_XDECREF(std::exchange(*slots++, nb::bytes(text.data(), text.size()).release().ptr()));
  }
  if (flags == 0) {
    PyArray_CLEARFLAGS(as_array(array), NPY_ARRAY_WRITEABLE);
  }
  return array;
}

/// Goes through objects and not through fixed-width text, which would drop trailing NULs.
Tensor strings_from_python(nb::handle value, DType dtype) {
  const nb::object objects = take_result(PyArray_FROM_OTF(value.ptr(), NPY_OBJECT, NPY_ARRAY_IN_ARRAY));
  Tensor strings(dtype, view_of_array(as_array(objects), dtype).shape);
  auto** next = static_cast<PyObject**>(PyArray_DATA(as_array(objects)));
  for (std::string& text : strings.mutable_values<std::string>()) {
    const nb::handle element = *next++;
    if (PyBytes_Check(element.ptr())) {
      text.assign(PyBytes_AsString(element.ptr()), PyBytes_Size(element.ptr()));
    } else if (PyUnicode_Check(element.ptr())) {
      text = name_from_python(element);
    } else {
      throw UnsupportedError(fmt::format("a checkpoint holds arrays of numbers, bytes or text, not a Python {}",
                                         nb::inst_name(element).c_str()));
    }
  }
  return strings;
}

}  // namespace

nb::object dtype_to_python(DType dtype) {
  // Never released, since they would outlive the interpreter.
  static std::map<DType, nb::handle> made;
  auto found = made.find(dtype);
  if (found == made.end()) {
    if (!is_known(dtype)) {
      throw UnsupportedError(fmt::format("the dtype with the number {} is unknown", static_cast<int>(dtype)));
    }
    found = made.emplace(dtype, make_numpy_dtype(dtype).release()).first;
  }
  return nb::borrow(found->second);
}

DType dtype_from_python(nb::handle dtype) {
  if (const auto named = nb::isinstance<nb::str>(dtype) ? dtype_from_name(name_from_python(dtype)) : std::nullopt) {
    return *named;
  }
  require_numpy();
  return match_numpy_dtype(nb::module_::import_("numpy").attr("dtype")(dtype));
}

nb::object array_to_python(Tensor tensor) {
  auto owner = std::make_unique<Tensor>(std::move(tensor));
  const Tensor& held = *owner;
  return array_over(held.dtype(), held.shape(), held.data(), NPY_ARRAY_WRITEABLE, capsule_of(std::move(owner)));
}

nb::list arrays_to_python(std::vector<Tensor> tensors) {
  nb::list arrays;
  for (Tensor& tensor : tensors) {
    arrays.append(array_to_python(std::move(tensor)));
  }
  return arrays;
}

nb::object array_to_python(const MappedTensor& tensor) {
  return array_over(tensor.view.dtype, tensor.view.shape, tensor.view.data, 0,
                    capsule_of(std::make_unique<std::shared_ptr<const void>>(tensor.owner)));
}

Slice slice_at(nb::handle offset, const Shape& shape) {
  const Shape corner = shape_from_python(offset);
  if (corner.size() != shape.size()) {
    throw InvalidArgumentError(
        fmt::format("the offset {} does not fit a part of shape {}", shape_text(corner), shape_text(shape)));
  }
  Slice slice;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    slice.push_back({corner[axis], shape[axis]});
  }
  return slice;
}

InputArray::InputArray(nb::handle value) {
  require_numpy();
  if (PyArray_Check(value.ptr())) {
    owner_ = nb::borrow(value);
  } else if (std::optional<ForeignArray> foreign = borrow_through_dlpack(value, false)) {
    owner_ = std::move(foreign->owner);
    view_ = foreign->view;
    return;
  } else {
    owner_ = nb::steal(PyArray_FROM_O(value.ptr()));
    if (!owner_.is_valid()) {
      if (PyErr_ExceptionMatches(PyExc_Exception) == 0) {
        throw nb::python_error();
      }
      throw UnsupportedError(
          fmt::format("it cannot be made an array: {}", nb::str(nb::python_error().value()).c_str()));
    }
  }
  PyArrayObject* array = as_array(owner_);
  const DType dtype = dtype_of_array(array);
  if (holds_strings(dtype)) {
    auto strings = std::make_unique<Tensor>(strings_from_python(value, dtype));
    view_ = strings->view();
    owner_ = capsule_of(std::move(strings));
    return;
  }
  MutableTensorView numbers = view_of_array(array, dtype);
  view_ = {dtype, std::move(numbers.shape), numbers.data, std::move(numbers.strides), PyArray_ISBYTESWAPPED(array)};
}

OutputArray::OutputArray(nb::handle array) : owner_(nb::borrow(array)) {
  require_numpy();
  if (!PyArray_Check(array.ptr())) {
    std::optional<ForeignArray> foreign = borrow_through_dlpack(array, true);
    if (!foreign) {
      throw InvalidArgumentError(
          fmt::format("a {} cannot be filled in place; give a writable array", nb::inst_name(array).c_str()));
    }
    owner_ = std::move(foreign->owner);
    view_ = std::move(foreign->view);
    return;
  }
  PyArrayObject* target = as_array(array);
  const DType dtype = dtype_of_array(target);
  if (!PyArray_ISWRITEABLE(target)) {
    throw InvalidArgumentError("the array to fill is read-only");
  }
  if (PyArray_ISBYTESWAPPED(target)) {
    throw InvalidArgumentError("the array to fill is big-endian; give one in this machine's byte order");
  }
  view_ = view_of_array(target, dtype);
  if (holds_strings(dtype)) {
    if (PyArray_TYPE(target) != NPY_OBJECT) {
      throw InvalidArgumentError("strings can be of any length, so the array to fill must have the dtype object");
    }
    view_ = strings_.emplace(dtype, view_.shape).mutable_view();
  }
}

void OutputArray::finish() {
  if (strings_ && PyArray_CopyInto(as_array(owner_), as_array(array_to_python(*strings_))) != 0) {
    throw nb::python_error();
  }
}

}  // namespace tensorkeep::python
