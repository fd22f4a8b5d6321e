#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "bindings.h"
#include "checkpoint/staged_read.h"
#include "checkpoint/stepped_read.h"
#include "conversions.h"
#include "core/errors.h"
#include "core/text.h"
#include "tensor/box.h"
#include "tensorkeep/reader.h"
#include "tools/common/tensor_names.h"

namespace tensorkeep::python {
namespace {

template <typename Read>
decltype(auto) read_naming(const Reader& reader, const Read& read) {
  return without_gil([&] { return TensorNames(reader).naming_damage(read); });
}

/// Requests, and the names by which they were asked for if any were given.
struct RequestList {
  std::vector<std::string> names;
  std::vector<ReadRequest> requests;
};

/// The whole of each of `names`, or of every tensor for None.
RequestList whole_tensors(const Reader& reader, const TensorNames& known, nb::handle names) {
  RequestList list;
  if (names.is_none()) {
    list.requests.reserve(reader.tensors().size());
    for (const TensorInfo& tensor : reader.tensors()) {
      list.requests.push_back({tensor.name});
    }
    return list;
  }
  for (const nb::handle name : names) {
    list.names.push_back(name_from_python(name));
  }
  without_gil([&] {
    for (const std::string& name : list.names) {
      list.requests.push_back({known.info(name).name});
    }
  });
  return list;
}

nb::dict read_whole_tensors(const Reader& reader, nb::handle names, bool mapped) {
  const TensorNames known(reader);
  const RequestList list = whole_tensors(reader, known, names);
  nb::list arrays;
  if (mapped) {
    for (const MappedTensor& tensor : read_naming(reader, [&] { return reader.map_many(list.requests); })) {
      arrays.append(array_to_python(tensor));
    }
  } else {
    arrays = arrays_to_python(read_naming(reader, [&] { return reader.read_many(list.requests); }));
  }
  nb::dict by_name;
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    by_name[name_to_python(list.names.empty() ? list.requests[index].name : list.names[index])] = arrays[index];
  }
  return by_name;
}

nb::object read_box(const Reader& reader, nb::handle name, nb::handle offset, nb::handle shape) {
  const std::string key = name_from_python(name);
  const Slice slice = offset.is_none() ? Slice() : slice_at(offset, shape_from_python(shape));
  return array_to_python(read_naming(reader, [&] { return reader.read(key, slice); }));
}

/// `steps` has a (start, count, step) for each axis.
nb::object read_steps(const Reader& reader, nb::handle name, nb::handle steps) {
  const std::string key = name_from_python(name);
  std::vector<AxisSteps> axes;
  for (const nb::handle axis : steps) {
    axes.push_back({nb::cast<std::int64_t>(axis[0]), nb::cast<std::int64_t>(axis[1]), nb::cast<std::int64_t>(axis[2])});
  }
  return array_to_python(read_naming(reader, [&] { return read_with_steps(reader, key, axes); }));
}

/// Keeps what was downloaded for as long as Python holds it.
struct Downloads {
  std::shared_ptr<DownloadStage> stage;
};

/// Each target is a name, an array and its box, which is None for a whole tensor. Unless `later` is None, an object
/// store's bytes are all downloaded before any array changes, with those of each (name, offset, shape) in it.
Downloads fill_arrays(const Reader& reader, const nb::list& targets, nb::handle later) {
  std::vector<OutputArray> arrays;
  std::vector<MutableTensorView> views;
  std::vector<ReadRequest> requests;
  arrays.reserve(targets.size());
  views.reserve(targets.size());
  requests.reserve(targets.size());
  const TensorNames known(reader);
  for (const nb::handle target : targets) {
    const std::string name = name_from_python(target[0]);
    const TensorInfo* keyed = reader.find(name);
    const TensorInfo& tensor = keyed != nullptr ? *keyed : *without_gil([&] { return &known.info(name); });
    with_context([&] { return reader.path() + ": tensor " + quote(name); },
                 [&] {
                   views.push_back(arrays.emplace_back(target[1]).view());
                   requests.push_back({tensor.name});
                   if (const nb::object box = target[2]; !box.is_none()) {
                     if (const Shape whole = shape_from_python(box[0]); whole != tensor.shape) {
                       throw MismatchError("its shape is " + shape_text(tensor.shape) +
                                           ", but the destination is a part of " + shape_text(whole));
                     }
                     requests.back().slice = slice_at(box[1], views.back().shape);
                   }
                 });
  }
  Downloads downloads{later.is_none() ? nullptr : stage_of(reader)};
  if (downloads.stage) {
    std::vector<ReadRequest> all = requests;
    for (const nb::handle box : later) {
      const std::string name = name_from_python(box[0]);
      all.push_back({without_gil([&] { return &known.info(name); })->name,
                     box[1].is_none() ? Slice() : slice_at(box[1], shape_from_python(box[2]))});
    }
    read_naming(reader, [&] {
      check_destinations(reader, requests, views);
      downloads.stage = stage_reads(reader, all);
    });
  }
  read_naming(reader, [&] { reader.read_many_into(requests, views); });
  for (OutputArray& array : arrays) {
    array.finish();
  }
  return downloads;
}

/// A (start, length) for each axis.
nb::tuple extents_to_python(const Slice& slice, const Shape& shape) {
  nb::list extents;
  for (const Extent& extent : resolve(slice, shape)) {
    extents.append(nb::make_tuple(extent.start, extent.length));
  }
  return nb::tuple(extents);
}

}  // namespace

void bind_reader(nb::module_& module) {
  const nb::class_<Downloads> downloads(module, "Downloads");
  nb::class_<Reader>(module, "Reader")
      .def(nb::new_([](nb::handle path, std::optional<int> threads, bool verify_partial_reads) {
             const std::string typed = path_from_python(path);
             const ReadOptions options{io_options(threads), verify_partial_reads};
             return without_gil([&] { return Reader::open(typed, options); });
           }),
           nb::arg("path").none(), nb::arg("threads").none(), nb::arg("verify_partial_reads"))
      .def_prop_ro("path", [](const Reader& reader) { return path_to_python(reader.path()); })
      .def_prop_ro("format", [](const Reader& reader) { return format_name(reader.format()); })
      .def("__len__", [](const Reader& reader) { return reader.tensors().size(); })
      .def("__contains__",
           [](const Reader& reader, nb::handle name) { return reader.find(name_from_python(name)) != nullptr; })
      .def("names",
           [](const Reader& reader) {
             nb::list names;
             for (const TensorInfo& tensor : reader.tensors()) {
               names.append(name_to_python(tensor.name));
             }
             return names;
           })
      .def("describe",
           [](const Reader& reader, nb::handle name) {
             const TensorInfo& tensor = reader.info(name_from_python(name));
             return nb::make_tuple(dtype_name(tensor.dtype), shape_to_python(tensor.shape), tensor.bytes);
           })
      .def("read_box", read_box, nb::arg("name"), nb::arg("offset").none(), nb::arg("shape").none())
      .def("read_steps", read_steps, nb::arg("name"), nb::arg("steps"))
      .def("read_many", read_whole_tensors, nb::arg("names").none(), nb::arg("mapped"))
      .def("fill", fill_arrays, nb::arg("targets"), nb::arg("later").none());

  const auto asking = [](auto question) {
    return [question](const TensorNames& known, nb::handle name) {
      const std::string spelled = name_from_python(name);
      return name_to_python(without_gil([&] { return std::string(question(known, spelled)); }));
    };
  };
  nb::class_<TensorNames>(module, "TensorNames")
      .def(nb::init<Reader>())
      .def("__contains__",
           [](const TensorNames& known, nb::handle name) {
             const std::string spelled = name_from_python(name);
             return without_gil([&] { return known.contains(spelled); });
           })
      .def("key_of", asking([](const TensorNames& known, const std::string& name) { return known.info(name).name; }))
      .def("readable_name",
           asking([](const TensorNames& known, const std::string& name) { return known.readable_name(name); }));

  module.def("parse_shape_and_slice", [](std::string_view text) {
    const ShapeAndSlice parsed = ShapeAndSlice::parse(text);
    return nb::make_tuple(shape_to_python(parsed.shape), extents_to_python(parsed.slice, parsed.shape));
  });
}

}  // namespace tensorkeep::python
