#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "bindings.h"
#include "conversions.h"
#include "tensorkeep/convert.h"
#include "tools/common/destination.h"

namespace tensorkeep::python {
namespace {

/// `given` has an entry for each field.
ConvertOptions convert_options_from_python(const nb::dict& given) {
  const auto flag = [&](const char* name) { return static_cast<bool>(nb::bool_(given[name])); };
  ConvertOptions options{.io = io_options(nb::cast<std::optional<int>>(given["threads"]))};
  if (!given["format"].is_none()) {
    options.format = parse_format(name_from_python(given["format"]));
  }
  options.include = texts_from_python(given["include"], name_from_python);
  options.exclude = texts_from_python(given["exclude"], name_from_python);
  options.strip_optimizer = flag("strip_optimizer");
  options.promote_averages = flag("promote_averages");
  for (const nb::handle pair : given["rename"]) {
    options.rename.push_back({name_from_python(pair[0]), name_from_python(pair[1])});
  }
  options.transpose = texts_from_python(given["transpose"], name_from_python);
  if (!given["cast"].is_none()) {
    options.cast = dtype_from_python(given["cast"]);
  }
  options.rules = given["rules"].is_none() ? "" : path_from_python(given["rules"]);
  options.preset = given["preset"].is_none() ? "" : name_from_python(given["preset"]);
  options.reverse = flag("reverse");
  options.durable = flag("durable");
  options.keep_slices = flag("keep_slices");
  options.force = flag("force");
  options.dry_run = flag("dry_run");
  options.from = given["from_object"].is_none() ? "" : name_from_python(given["from_object"]);
  options.like = given["like"].is_none() ? "" : path_from_python(given["like"]);
  options.strict = flag("strict");
  return options;
}

nb::tuple convert_checkpoint(nb::handle source, nb::handle destination, int shards, std::uint64_t max_shard_bytes,
                             const nb::dict& given) {
  const std::string from = path_from_python(source);
  const std::string to = path_from_python(destination);
  ConvertOptions options = convert_options_from_python(given);
  options.shards = shards;
  options.max_shard_bytes = max_shard_bytes;
  const Conversion conversion = without_gil([&] { return convert(from, to, options); });

  nb::list written;
  for (const Conversion::Written& tensor : conversion.written) {
    nb::list sources;
    for (const std::string& name : tensor.sources) {
      sources.append(name_to_python(name));
    }
    written.append(nb::make_tuple(name_to_python(tensor.name), dtype_name(tensor.dtype), shape_to_python(tensor.shape),
                                  nb::tuple(sources), name_to_python(tensor.steps)));
  }
  nb::dict left_out;
  for (const Conversion::LeftOut& tensor : conversion.left_out) {
    left_out[name_to_python(tensor.name)] = name_to_python(tensor.reason);
  }
  return nb::make_tuple(path_to_python(conversion.path), format_name(conversion.format), written, left_out);
}

}  // namespace

void bind_convert(nb::module_& module) {
  module.def("convert", convert_checkpoint, nb::arg("source"), nb::arg("destination"), nb::arg("shards"),
             nb::arg("max_shard_bytes"), nb::arg("options"));
}

}  // namespace tensorkeep::python
