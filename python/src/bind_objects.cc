#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>

#include "bindings.h"
#include "callbacks.h"
#include "conversions.h"
#include "interpreter_exit.h"
#include "objects/manager_core.h"
#include "python_objects.h"
#include "train_conversions.h"

namespace tensorkeep::python {
namespace {

using train::CheckpointCore;
using train::ManagerCore;
using train::Restoration;

/// A function that may be called, copied and dropped on any thread. Python's exceptions pass through as they are.
template <typename Call>
auto guarded_callback(nb::handle callable, Call call) {
  return [held = std::make_shared<HeldObject>(nb::borrow(callable)), call](const auto&... arguments) {
    const HeldGil gil;
    return call(nb::object(held->attr("__call__")), arguments...);
  };
}

/// From a `_checkpoint.SaveOptions`.
train::CheckpointOptions checkpoint_options(nb::handle given) {
  train::CheckpointOptions options{.write = {.io = io_options(option_of<std::optional<int>>(given, "threads")),
                                             .max_shard_bytes = option_of<std::uint64_t>(given, "max_shard_bytes"),
                                             .durable = option_of<bool>(given, "durable")},
                                   .asynchronous = option_of<bool>(given, "asynchronous")};
  if (const nb::object group = given.attr("group"); !group.is_none()) {
    options.write.group = nb::cast<std::shared_ptr<Collective>>(group);
  }
  if (const nb::object base = given.attr("base"); !base.is_none()) {
    options.write.base = path_from_python(base);
  }
  for (const nb::handle callback : given.attr("write_callbacks")) {
    options.write_callbacks.emplace_back(
        guarded_callback(callback, [](nb::handle call, const std::string& prefix) { call(path_to_python(prefix)); }));
  }
  if (const nb::object shard_of = given.attr("shard_of"); !shard_of.is_none()) {
    options.shard_of = guarded_callback(shard_of, [](nb::handle call, const std::string& key, std::uint64_t bytes) {
      return static_cast<int>(nb::int_(call(name_to_python(key), bytes)));
    });
  }
  return options;
}

/// From a `_checkpoint.ReadOptions`.
train::CheckpointReadOptions read_options(nb::handle given) {
  return {.read = {.io = io_options(option_of<std::optional<int>>(given, "threads"))},
          .skip_slot_variables = option_of<bool>(given, "skip_slot_variables"),
          .strict = option_of<bool>(given, "strict"),
          .exclude = texts_from_python(given.attr("exclude"), name_from_python),
          .cast = option_of<bool>(given, "cast")};
}

/// From a `_manager.ManagerOptions`.
train::ManagerOptions manager_options(nb::handle given) {
  train::ManagerOptions options{
      .max_to_keep = option_of<std::optional<std::size_t>>(given, "max_to_keep"),
      .keep_checkpoint_every_n_hours = option_of<double>(given, "keep_checkpoint_every_n_hours"),
      .keep_best = option_of<std::size_t>(given, "keep_best"),
      .higher_is_better = option_of<bool>(given, "higher_is_better"),
      .checkpoint_name = path_from_python(given.attr("checkpoint_name")),
      .checkpoint_interval = option_of<std::optional<std::int64_t>>(given, "checkpoint_interval"),
      .save = checkpoint_options(given.attr("save")),
      .incremental = option_of<bool>(given, "incremental")};
  if (const nb::object step = given.attr("step_counter"); !step.is_none()) {
    options.step_counter = guarded_callback(step, [](nb::handle call) { return nb::cast<std::int64_t>(call()); });
  }
  if (const nb::object init = given.attr("init_fn"); !init.is_none()) {
    options.init_fn = guarded_callback(init, [](nb::handle call) { call(); });
  }
  return options;
}

/// Runs `action` on the objects of `walker`, with the GIL released.
template <typename Action>
auto on_objects(const nb::object& walker, const Action& action) {
  PythonObjects objects(walker);
  return without_gil([&] { return action(objects); });
}

/// Makes the objects of a new walker whenever the manager asks.
class WalkerSupply {
 public:
  explicit WalkerSupply(nb::object make) : make_(std::move(make)) {}

  ManagerCore::FreshObjects fresh() {
    return [this]() -> train::LiveObjects& {
      const HeldGil gil;
      walker_ = make_();
      return objects_.emplace(walker_);
    };
  }

  const nb::object& last() const { return walker_; }

 private:
  nb::object make_;
  nb::object walker_;
  std::optional<PythonObjects> objects_;
};

nb::tuple graph_node_to_python(const train::ObjectGraph& graph, train::NodeId id) {
  const train::ObjectNode& node = graph.nodes().at(id);
  nb::list children;
  nb::list attributes;
  nb::list slots;
  for (const auto& child : node.children) {
    children.append(nb::make_tuple(name_to_python(child.name), child.node));
  }
  for (const auto& value : node.attributes) {
    attributes.append(
        nb::make_tuple(name_to_python(value.name), name_to_python(value.full_name), name_to_python(value.key)));
  }
  for (const auto& slot : node.slots) {
    slots.append(nb::make_tuple(slot.variable, name_to_python(slot.name), slot.node));
  }
  nb::object saver = nb::none();
  if (node.registered_saver) {
    saver =
        nb::make_tuple(name_to_python(node.registered_saver->name), name_to_python(node.registered_saver->object_name));
  }
  return nb::make_tuple(children, attributes, slots, saver, node.has_checkpoint_values);
}

void bind_object_graph(nb::module_& module) {
  using train::ObjectGraph;
  nb::class_<ObjectGraph>(module, "ObjectGraph")
      .def("__len__", [](const ObjectGraph& graph) { return graph.nodes().size(); })
      .def("node", graph_node_to_python)
      .def("child", [](const ObjectGraph& graph, train::NodeId id,
                       nb::handle name) { return graph.child(id, name_from_python(name)); })
      .def("path", [](const ObjectGraph& graph, train::NodeId id) { return name_to_python(graph.path(id)); })
      .def("find", [](const ObjectGraph& graph, nb::handle path) { return graph.find(name_from_python(path)); });
  module.def("read_object_graph",
             [](const Reader& reader) { return without_gil([&] { return train::read_object_graph(reader); }); });
  module.def("tensors_of", [](const Reader& reader, nb::handle key) {
    nb::list names;
    for (const TensorInfo& tensor : train::tensors_of(reader, {.name = "", .key = name_from_python(key)})) {
      names.append(name_to_python(tensor.name));
    }
    return names;
  });
  module.def("traverse", [](const nb::object& walker, bool with_graph) {
    PythonObjects objects(walker);
    train::Traversal live = train::traverse(objects, train::Purpose::kList);
    nb::list handles;
    for (const train::Handle handle : live.handles) {
      handles.append(handle);
    }
    return nb::make_tuple(handles,
                          with_graph ? nb::cast(ObjectGraph(train::with_keys(std::move(live.nodes)))) : nb::none());
  });
}

void bind_restoration(nb::module_& module) {
  nb::enum_<train::RestoreCheck>(module, "RestoreCheck")
      .value("CONSUMED", train::RestoreCheck::kConsumed)
      .value("EXISTING_OBJECTS_MATCHED", train::RestoreCheck::kExistingObjectsMatched)
      .value("NONTRIVIAL_MATCH", train::RestoreCheck::kNontrivialMatch);
  nb::class_<Restoration>(module, "Restoration")
      .def("attach",
           [](Restoration& self, const nb::object& walker, train::Handle parent, nb::handle name, train::Handle child) {
             const Restoration::Attachment attachment{parent, {name_from_python(name), child}};
             on_objects(walker, [&](PythonObjects& objects) { self.attach(objects, {&attachment, 1}); });
           })
      .def("catch_up",
           [](Restoration& self, const nb::object& walker) {
             on_objects(walker, [&](PythonObjects& objects) { self.catch_up(objects); });
           })
      .def("report",
           [](const Restoration& self, const nb::object& walker) {
             const auto report = on_objects(walker, [&](PythonObjects& objects) { return self.report(objects); });
             return nb::make_tuple(texts_to_python(report.restored, name_to_python),
                                   texts_to_python(report.missing, name_to_python),
                                   texts_to_python(report.unused, name_to_python));
           })
      .def("failure",
           [](const Restoration& self, const nb::object& walker, train::RestoreCheck check) {
             return optional_to_python(
                 on_objects(walker, [&](PythonObjects& objects) { return self.failure(check, objects); }),
                 name_to_python);
           })
      .def("parting_warning",
           [](const Restoration& self) { return optional_to_python(self.parting_warning(), name_to_python); })
      .def_prop_ro("is_waiting", &Restoration::is_waiting)
      .def("waits_at", &Restoration::waits_at)
      .def("is_superseded_by", &Restoration::is_superseded_by)
      .def("expect_partial", &Restoration::expect_partial);
}

template <std::string (CheckpointCore::*Method)(train::LiveObjects&, const std::string&,
                                                const train::CheckpointOptions&)>
nb::str write_objects(CheckpointCore& self, const nb::object& walker, nb::handle prefix, nb::handle given,
                      nb::handle metadata) {
  const std::string path = path_from_python(prefix);
  train::CheckpointOptions options = checkpoint_options(given);
  options.metadata = name_from_python(metadata);
  return path_to_python(
      on_objects(walker, [&](PythonObjects& objects) { return (self.*Method)(objects, path, options); }));
}

void bind_checkpoint_core(nb::module_& module) {
  nb::class_<CheckpointCore>(module, "CheckpointCore")
      .def(nb::init<>())
      .def("set_counter",
           [](CheckpointCore& self, const nb::object& array) {
             const MutableTensorView view = OutputArray(array).view();
             if (view.dtype != DType::kInt64 || !view.shape.empty()) {
               throw InvalidArgumentError("save_counter must be one int64");
             }
             self.set_counter({std::make_shared<HeldObject>(array), static_cast<std::int64_t*>(view.data)});
           })
      .def(
          "set_log",
          [](CheckpointCore& self, nb::handle log) {
            const auto pass_on = [](nb::handle call, const std::string& line) { call(name_to_python(line)); };
            self.set_log(log.is_none() ? CheckpointCore::Log() : guarded_callback(log, pass_on));
          },
          nb::arg("log").none())
      .def("write", write_objects<&CheckpointCore::write>)
      .def("save", write_objects<&CheckpointCore::save>)
      .def(
          "read",
          [](CheckpointCore& self, const nb::object& walker, nb::handle path, nb::handle given) {
            const auto source = path.is_none() ? std::nullopt : std::optional(path_from_python(path));
            const train::CheckpointReadOptions options = read_options(given);
            return on_objects(walker, [&](PythonObjects& objects) { return self.read(objects, source, options); });
          },
          nb::arg("walker"), nb::arg("path").none(), nb::arg("options"))
      .def("wait", [](CheckpointCore& self) { without_gil([&, io = io_options()] { self.wait(io); }); });
  module.def("drain_background_saves",
             [] { return without_gil([io = io_options()] { return train::drain_background_saves(io); }); });
}

nb::object save_through_manager(ManagerCore& self, const nb::object& make_walker, nb::handle given,
                                std::optional<std::int64_t> number, bool check_interval, std::optional<double> metric,
                                bool pin, nb::handle metadata) {
  WalkerSupply supply(make_walker);
  const train::ManagerOptions options = manager_options(given);
  const train::ManagerSaveOptions request{number, check_interval, metric, pin, name_from_python(metadata)};
  const auto path = without_gil([&] { return self.save(supply.fresh(), request, options); });
  return optional_to_python(path, path_to_python);
}

nb::object resume_through_manager(ManagerCore& self, const nb::object& make_walker, nb::handle given, nb::handle how) {
  WalkerSupply supply(make_walker);
  const train::ManagerOptions options = manager_options(given);
  const train::CheckpointReadOptions read = read_options(how);
  const auto resumed = without_gil([&] { return self.restore_or_initialize(supply.fresh(), options, read); });
  if (!resumed) {
    return nb::none();
  }
  return nb::make_tuple(path_to_python(resumed->path), supply.last(), resumed->restoration);
}

void bind_manager_core(nb::module_& module) {
  nb::class_<ManagerCore>(module, "ManagerCore")
      .def("__init__",
           [](ManagerCore* self, const std::shared_ptr<CheckpointCore>& core, nb::handle directory, nb::handle given) {
             const std::string folder = path_from_python(directory);
             const train::ManagerOptions options = manager_options(given);
             without_gil([&] { new (self) ManagerCore(core, folder, options); });
           })
      .def("save", save_through_manager, nb::arg("make_walker"), nb::arg("options"),
           nb::arg("checkpoint_number").none(), nb::arg("check_interval"), nb::arg("metric").none(), nb::arg("pin"),
           nb::arg("metadata"))
      .def("restore_or_initialize", resume_through_manager)
      .def("set_pinned",
           [](ManagerCore& self, nb::handle prefix, bool pinned) {
             without_gil([&, path = path_from_python(prefix)] { self.set_pinned(path, pinned); });
           })
      .def("view", [](const ManagerCore& self) {
        const train::FolderView view = self.view();
        return nb::make_tuple(path_to_python(view.latest), texts_to_python(view.listed, path_to_python),
                              texts_to_python(view.best, path_to_python), texts_to_python(view.pinned, path_to_python));
      });
}

void bind_checkpoint_watcher(nb::module_& module) {
  using Seconds = std::chrono::duration<double>;
  nb::class_<train::CheckpointWatcher>(module, "CheckpointWatcher")
      .def(
          "__init__",
          [](train::CheckpointWatcher* self, nb::handle directory, double interval, std::optional<double> timeout,
             nb::handle timeout_fn) {
            train::WatchOptions options{io_options(), Seconds(interval), std::optional<Seconds>(timeout)};
            if (!timeout_fn.is_none()) {
              options.timeout_fn =
                  guarded_callback(timeout_fn, [](nb::handle call) { return static_cast<bool>(nb::bool_(call())); });
            }
            new (self) train::CheckpointWatcher(path_from_python(directory), std::move(options));
          },
          nb::arg("directory"), nb::arg("interval"), nb::arg("timeout").none(), nb::arg("timeout_fn").none())
      .def("next", [](train::CheckpointWatcher& self) {
        const std::optional<std::string> path = without_gil([&] { return self.next(); });
        return optional_to_python(path, path_to_python);
      });
}

}  // namespace

void bind_objects(nb::module_& module) {
  bind_object_graph(module);
  bind_restoration(module);
  bind_checkpoint_core(module);
  bind_manager_core(module);
  bind_checkpoint_watcher(module);
}

}  // namespace tensorkeep::python
