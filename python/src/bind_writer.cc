#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "bindings.h"
#include "conversions.h"
#include "core/errors.h"
#include "core/text.h"
#include "objects/object_tensors.h"
#include "pieces.h"
#include "tensorkeep/writer.h"
#include "tools/common/destination.h"

namespace tensorkeep::python {
namespace {

/// `pieces_of(value)` gives each `Piece` that a value stands for. Returns the size of the values.
std::uint64_t add_python_tensors(Writer& writer, const std::string& path, const nb::dict& tensors,
                                 const nb::callable& pieces_of, std::vector<nb::object>& arrays) {
  const nb::object ndarray = nb::module_::import_("numpy").attr("ndarray");
  arrays.reserve(tensors.size());
  std::uint64_t bytes = 0;
  for (const auto item : tensors) {
    std::string name = name_from_python(item.first);
    const auto converted = [&](const auto& convert) {
      return with_context([&] { return path + ": tensor " + quote(name); }, convert);
    };
    const auto borrow = [&](nb::handle array) {
      return converted([&] { return InputArray(array).release_to(arrays); });
    };
    if (item.second.type().is(ndarray)) {
      TensorView view = borrow(item.second);
      bytes += train::value_bytes(view);
      writer.add(std::move(name), std::move(view));
      continue;
    }
    const nb::object pieces = converted([&] { return passing_refusals_on([&] { return pieces_of(item.second); }); });
    for (const nb::handle piece : pieces) {
      const std::optional<DeviceArray> on_device = converted([&] { return device_array_from_python(piece[0]); });
      TensorView view = on_device ? on_device->type : borrow(piece[0]);
      Placement placement{converted([&] { return box_from_python(piece[1], view.shape); })};
      bytes += train::value_bytes(view);
      if (on_device) {
        writer.add(name, train::stream_from(on_device->memory, view.dtype, view.shape), std::move(placement));
      } else {
        writer.add(name, std::move(view), std::move(placement));
      }
    }
  }
  return bytes;
}

nb::tuple save_tensors(nb::handle path, const nb::dict& tensors, const nb::callable& pieces_of,
                       std::optional<std::string_view> format, int shards, std::uint64_t max_shard_bytes, bool durable,
                       std::shared_ptr<Collective> group, std::optional<int> threads, nb::handle base) {
  const std::string target = path_from_python(path);
  const bool together = group != nullptr;
  const std::optional<Format> asked = format ? std::optional(parse_format(*format)) : std::nullopt;
  const Format chosen = destination_format(target, asked);
  Writer writer(target, {.io = io_options(threads),
                         .format = chosen,
                         .shards = shards,
                         .max_shard_bytes = max_shard_bytes,
                         .durable = durable,
                         .group = std::move(group),
                         .base = base.is_none() ? "" : path_from_python(base)});
  std::vector<nb::object> arrays;
  std::uint64_t bytes = 0;
  try {
    without_gil([&] {
      const IoOptions io = io_options();
      check_destination(target, chosen, {}, /*force=*/true, io);
      warn_of_misleading_ending(target, asked, io);
    });
    bytes = add_python_tensors(writer, target, tensors, pieces_of, arrays);
  } catch (const std::exception&) {
    if (!together) {
      throw;
    }
    // The other ranks are waiting in `commit`, and must hear of it there.
    writer.fail(std::current_exception());
  }
  return nb::make_tuple(path_to_python(without_gil([&] { return writer.commit(); })), bytes);
}

}  // namespace

void bind_writer(nb::module_& module) {
  bind_pieces(module);
  module.def("save_summary", [](nb::handle path, std::uint64_t bytes, double stall, double seconds) {
    return name_to_python(train::save_summary(path_from_python(path), bytes, stall, seconds));
  });
  module.def("save", save_tensors, nb::arg("path"), nb::arg("tensors"), nb::arg("pieces_of"), nb::arg("format").none(),
             nb::arg("shards"), nb::arg("max_shard_bytes"), nb::arg("durable"), nb::arg("group").none(),
             nb::arg("threads").none(), nb::arg("base").none());
}

}  // namespace tensorkeep::python
