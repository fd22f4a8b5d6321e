#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/options.h"
#include "tensorkeep/slice.h"

/// Names, paths, shapes and options, between Python and C++. Call these with the GIL held.
namespace tensorkeep::python {

namespace nb = nanobind;

/// Takes over the new reference that a function of the C API returned, or throws its exception.
nb::object take_result(PyObject* result);

/// A `str` as UTF-8. Names that are not UTF-8 make the round trip as surrogate escapes. Raises TypeError for other
/// types.
std::string name_from_python(nb::handle name);
nb::str name_to_python(std::string_view name);

/// A `str`, `bytes` or `os.PathLike`, in the file system's encoding. Raises TypeError for other types.
std::string path_from_python(nb::handle path);
nb::str path_to_python(std::string_view path);

/// Each item of an iterable, through one of the two conversions above.
std::vector<std::string> texts_from_python(nb::handle items, std::string (*convert)(nb::handle));

nb::tuple shape_to_python(const Shape& shape);
Shape shape_from_python(nb::handle sizes);

/// Options under which Ctrl-C cancels a transfer and warnings become `tensorkeep.CheckpointWarning`. They hold no
/// Python object, so they may be copied and dropped without the GIL.
IoOptions io_options(std::optional<int> threads = std::nullopt);

/// Runs `action`, which must touch no Python object, while other Python threads go on.
template <typename Action>
auto without_gil(const Action& action) {
  const nb::gil_scoped_release unlocked;
  return action();
}

}  // namespace tensorkeep::python
