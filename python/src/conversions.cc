#include "conversions.h"

#include "interpreter_exit.h"
#include "platform/process.h"

namespace tensorkeep::python {

nb::object take_result(PyObject* result) {
  if (result == nullptr) {
    throw nb::python_error();
  }
  return nb::steal(result);
}

std::string name_from_python(nb::handle name) {
  if (!PyUnicode_Check(name.ptr())) {
    nb::raise_type_error("a name must be a str, not %s", nb::inst_name(name).c_str());
  }
  if (Py_ssize_t size = 0; const char* text = PyUnicode_AsUTF8AndSize(name.ptr(), &size)) {
    return {text, static_cast<std::size_t>(size)};
  }
  // It has surrogates, which may stand for bytes that are not UTF-8.
  PyErr_Clear();
  const auto bytes =
      nb::borrow<nb::bytes>(take_result(PyUnicode_AsEncodedString(name.ptr(), "utf-8", "surrogateescape")));
  return {bytes.c_str(), bytes.size()};
}

nb::str name_to_python(std::string_view name) {
  return nb::borrow<nb::str>(
      take_result(PyUnicode_DecodeUTF8(name.data(), static_cast<Py_ssize_t>(name.size()), "surrogateescape")));
}

std::string path_from_python(nb::handle path) {
  PyObject* encoded = nullptr;
  PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&encoded));
  auto bytes = nb::borrow<nb::bytes>(take_result(encoded));
  // In Python no shell has been there first, and nobody means a folder called "~".
  if (std::string_view(bytes.c_str()).starts_with("~/")) {
    bytes = nb::borrow<nb::bytes>(nb::module_::import_("os.path").attr("expanduser")(bytes));
  }
  return {bytes.c_str(), bytes.size()};
}

nb::str path_to_python(std::string_view path) {
  return nb::borrow<nb::str>(
      take_result(PyUnicode_DecodeFSDefaultAndSize(path.data(), static_cast<Py_ssize_t>(path.size()))));
}

std::vector<std::string> texts_from_python(nb::handle items, std::string (*convert)(nb::handle)) {
  std::vector<std::string> texts;
  for (const nb::handle item : items) {
    texts.push_back(convert(item));
  }
  return texts;
}

nb::tuple shape_to_python(const Shape& shape) {
  nb::list sizes;
  for (const std::int64_t size : shape) {
    sizes.append(size);
  }
  return nb::tuple(sizes);
}

Shape shape_from_python(nb::handle sizes) {
  Shape shape;
  for (const nb::handle size : sizes) {
    shape.push_back(PyLong_AsLongLong(size.ptr()));
    if (PyErr_Occurred() != nullptr) {
      throw nb::python_error();
    }
  }
  return shape;
}

IoOptions io_options(std::optional<int> threads) {
  // Only the process's first thread runs Python's signal handlers, so no other needs to queue for the GIL.
  const auto check_signals = [](std::uint64_t, std::uint64_t) {
    if (is_first_thread() && nb::is_alive()) {
      const HeldGil gil;
      if (PyErr_CheckSignals() != 0) {
        throw nb::python_error();
      }
    }
  };
  const auto warn = [](const std::string& message) {
    if (nb::is_alive()) {
      const HeldGil gil;
      nb::module_::import_("tensorkeep._errors").attr("warn")(name_to_python(message));
    }
  };
  // A call from a finaliser at exit must not wait for helper threads, which could never get the GIL.
  return {.threads = is_interpreter_exiting() ? 1 : threads.value_or(0), .progress = check_signals, .warn = warn};
}

}  // namespace tensorkeep::python
