#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "bindings.h"
#include "conversions.h"
#include "core/errors.h"
#include "core/text.h"
#include "tensorkeep/writer.h"
#include "tools/common/destination.h"

namespace tensorkeep::python {
namespace {

/// `parts_of(value)` gives each (array, full shape, offset) that a value stands for, or None if it is one whole array.
void add_python_tensors(Writer& writer, const std::string& path, const nb::dict& tensors, const nb::callable& parts_of,
                        std::vector<InputArray>& arrays) {
  const nb::object ndarray = nb::module_::import_("numpy").attr("ndarray");
  arrays.reserve(tensors.size());
  for (const auto [key, value] : tensors) {
    const std::string name = name_from_python(key);
    const auto converted = [&](const auto& convert) {
      return with_context([&] { return path + ": tensor " + quote(name); }, convert);
    };
    const auto borrow = [&](nb::handle array) { return converted([&] { return arrays.emplace_back(array).view(); }); };
    const nb::object parts = value.type().is(ndarray) ? nb::none() : parts_of(value);
    if (parts.is_none()) {
      writer.add(name, borrow(value));
      continue;
    }
    for (const nb::handle part : parts) {
      TensorView view = borrow(part[0]);
      Placement placement{{shape_from_python(part[1]), converted([&] { return slice_at(part[2], view.shape); })}};
      writer.add(name, std::move(view), std::move(placement));
    }
  }
}

nb::str save_tensors(nb::handle path, const nb::dict& tensors, const nb::callable& parts_of,
                     std::optional<std::string_view> format, int shards, std::uint64_t max_shard_bytes, bool durable,
                     std::shared_ptr<Collective> group, std::optional<int> threads) {
  const std::string target = path_from_python(path);
  const bool together = group != nullptr;
  const Format chosen = destination_format(target, format ? std::optional(parse_format(*format)) : std::nullopt);
  Writer writer(target, {.io = io_options(threads),
                         .format = chosen,
                         .shards = shards,
                         .max_shard_bytes = max_shard_bytes,
                         .durable = durable,
                         .group = std::move(group)});
  std::vector<InputArray> arrays;
  try {
    without_gil([&] { check_destination(target, chosen, {}, /*force=*/true, io_options()); });
    add_python_tensors(writer, target, tensors, parts_of, arrays);
  } catch (const std::exception&) {
    if (!together) {
      throw;
    }
    // The other ranks are waiting in `commit`, and must hear of it there.
    writer.fail(std::current_exception());
  }
  return path_to_python(without_gil([&] { return writer.commit(); }));
}

}  // namespace

void bind_writer(nb::module_& module) {
  module.def("save", save_tensors, nb::arg("path"), nb::arg("tensors"), nb::arg("parts_of"), nb::arg("format").none(),
             nb::arg("shards"), nb::arg("max_shard_bytes"), nb::arg("durable"), nb::arg("group").none(),
             nb::arg("threads").none());
}

}  // namespace tensorkeep::python
