#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "conversions.h"

/// Conversions that the bindings of the Saver and of object checkpoints share. Call them with the GIL held.
namespace tensorkeep::python {

/// An attribute of `options`. Raises a TypeError that names it if it does not fit a Value.
template <typename Value>
Value option_of(nb::handle options, const char* name) {
  Value value{};
  if (!nb::try_cast(options.attr(name), value)) {
    nb::raise_type_error("%s cannot be %s", name, nb::repr(options.attr(name)).c_str());
  }
  return value;
}

/// name_to_python or path_to_python.
using TextConversion = nb::str (*)(std::string_view);

inline nb::object optional_to_python(const std::optional<std::string>& text, TextConversion convert) {
  return text ? nb::object(convert(*text)) : nb::none();
}

inline nb::list texts_to_python(std::span<const std::string> texts, TextConversion convert) {
  nb::list list;
  for (const std::string& text : texts) {
    list.append(convert(text));
  }
  return list;
}

}  // namespace tensorkeep::python
