#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "bindings.h"
#include "conversions.h"
#include "tools/port/port.h"

namespace tensorkeep::python {
namespace {

template <typename Item, typename Convert>
nb::list listed(std::vector<Item>& items, const Convert& convert) {
  nb::list list;
  for (Item& item : items) {
    list.append(convert(item));
  }
  return list;
}

nb::dict port_module(nb::handle source, std::string_view trace, const nb::dict& given, std::optional<int> threads) {
  const std::string path = path_from_python(source);
  std::vector<port::HandPair> pairs;
  for (const auto [first, second] : given) {
    pairs.push_back(
        {name_from_python(first), second.is_none() ? std::nullopt : std::optional(name_from_python(second))});
  }
  const IoOptions io = io_options(threads);
  port::Port ported = without_gil([&] { return port::port_weights(path, trace, pairs, io); });

  const auto text = name_to_python;
  nb::dict result;
  result["pairs"] =
      listed(ported.pairs, [&](const auto& pair) { return nb::make_tuple(text(pair.first), text(pair.second)); });
  result["doubts"] = listed(ported.findings.doubts, [&](port::Doubt& doubt) {
    return nb::make_tuple(text(doubt.layer), text(doubt.reason), listed(doubt.candidates, text));
  });
  result["differences"] = listed(ported.findings.differences, [&](const port::Difference& one) {
    return nb::make_tuple(text(one.layer), text(one.module_layer), text(one.setting), text(one.in_source),
                          text(one.in_module), text(one.mend));
  });
  result["assumptions"] = listed(ported.findings.assumptions, text);
  result["notes"] = listed(ported.findings.notes, text);
  result["rules"] = text(ported.rules);
  result["values"] = listed(ported.values, [&](auto& value) {
    return nb::make_tuple(text(value.first), array_to_python(std::move(value.second)));
  });
  return result;
}

}  // namespace

void bind_port(nb::module_& module) {
  module.def("port", port_module, nb::arg("source"), nb::arg("trace"), nb::arg("pairs"), nb::arg("threads").none());
}

}  // namespace tensorkeep::python
