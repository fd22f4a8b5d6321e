#include <nanobind/stl/optional.h>

#include "bindings.h"
#include "conversions.h"
#include "interpreter_exit.h"
#include "saveables.h"
#include "tensorkeep/restore_ops.h"
#include "tensorkeep/saver.h"
#include "tensorkeep/state_file.h"
#include "tensorkeep/warm_start.h"
#include "train_conversions.h"

namespace tensorkeep::python {
namespace {

train::SaverDef saver_def_from_python(nb::handle def) {
  return {name_from_python(def.attr("filename_tensor_name")),
          name_from_python(def.attr("save_tensor_name")),
          name_from_python(def.attr("restore_op_name")),
          option_of<int>(def, "max_to_keep"),
          option_of<bool>(def, "sharded"),
          option_of<float>(def, "keep_checkpoint_every_n_hours"),
          option_of<int>(def, "version")};
}

nb::tuple saver_def_to_python(const train::SaverDef& def) {
  return nb::make_tuple(name_to_python(def.filename_tensor_name), name_to_python(def.save_tensor_name),
                        name_to_python(def.restore_op_name), def.max_to_keep, def.sharded,
                        def.keep_checkpoint_every_n_hours, def.version);
}

/// A Saver together with the Python arrays that it points into.
class BoundSaver {
 public:
  /// `settings` has an attribute for each option, and must outlive this object.
  explicit BoundSaver(nb::handle settings) : saver_(train::Saver::deferred(nullptr, options_from(settings))) {}

  train::Saver& saver() { return saver_; }

  void bind(const nb::list& entries, bool for_restore) {
    auto bound =
        std::make_unique<BoundVariables>(for_restore ? BoundVariables::Use::kRestoreAll : BoundVariables::Use::kSave);
    saver_.rebind(bound->var_list(entries));
    bound_ = std::move(bound);
  }

  void restore(const Reader& checkpoint) {
    without_gil([&] { saver_.ops().restore(checkpoint); });
    bound_->finish();
  }

 private:
  train::SaverOptions options_from(nb::handle settings) const {
    train::SaverOptions options{
        .io = io_options(option_of<std::optional<int>>(settings, "threads")),
        .reshape = option_of<bool>(settings, "reshape"),
        .sharded = option_of<bool>(settings, "sharded"),
        .max_to_keep = option_of<int>(settings, "max_to_keep"),
        .keep_checkpoint_every_n_hours = option_of<double>(settings, "keep_checkpoint_every_n_hours"),
        .name = name_from_python(settings.attr("name")),
        .restore_sequentially = option_of<bool>(settings, "restore_sequentially"),
        .allow_empty = option_of<bool>(settings, "allow_empty"),
        .write_version = option_of<int>(settings, "write_version"),
        .pad_step_number = option_of<bool>(settings, "pad_step_number"),
        .save_relative_paths = option_of<bool>(settings, "save_relative_paths"),
        .filename = path_from_python(settings.attr("filename")),
        .build_save = option_of<bool>(settings, "build_save"),
        .build_restore = option_of<bool>(settings, "build_restore"),
        .durable = option_of<bool>(settings, "durable")};
    if (const nb::object def = settings.attr("saver_def"); !def.is_none()) {
      options.saver_def = saver_def_from_python(def);
    }
    if (const nb::object calls = settings.attr("builder_calls"); !calls.is_none()) {
      const int version = option_of<int>(calls, "write_version");
      if (option_of<bool>(calls, "is_stock_bulk")) {
        options.builder = std::make_shared<train::BulkSaverBuilder>(version);
      } else {
        options.builder = std::make_shared<PythonBuilder>(calls, version, bound_);
      }
    }
    if (!settings.attr("clock").is_none()) {
      options.clock = [settings] {
        const HeldGil gil;
        return nb::cast<double>(nb::float_(settings.attr("clock")()));
      };
    }
    return options;
  }

  std::unique_ptr<BoundVariables> bound_;
  train::Saver saver_;
};

nb::object save_with_saver(BoundSaver& self, nb::handle path, std::optional<std::int64_t> global_step,
                           nb::handle latest_filename, nb::handle meta_graph_suffix, bool write_meta_graph,
                           bool write_state) {
  const std::string target = path_from_python(path);
  const train::SaverSaveOptions options{global_step, path_from_python(latest_filename),
                                        path_from_python(meta_graph_suffix), write_meta_graph, write_state};
  return optional_to_python(without_gil([&] { return self.saver().save(target, options); }), path_to_python);
}

void bind_saver_class(nb::module_& module) {
  nb::class_<BoundSaver>(module, "Saver")
      .def(nb::init<nb::handle>())
      .def("bind", &BoundSaver::bind)
      .def("save", save_with_saver, nb::arg("path"), nb::arg("global_step").none(), nb::arg("latest_filename"),
           nb::arg("meta_graph_suffix"), nb::arg("write_meta_graph"), nb::arg("write_state"))
      .def("write",
           [](BoundSaver& self, nb::handle path) {
             const std::string prefix = path_from_python(path);
             return path_to_python(without_gil([&] { return self.saver().ops().save(prefix); }));
           })
      .def("restore", &BoundSaver::restore)
      .def("saver_def", [](BoundSaver& self) { return saver_def_to_python(self.saver().ops().saver_def()); })
      .def("last_checkpoints",
           [](BoundSaver& self) { return texts_to_python(self.saver().last_checkpoints(), path_to_python); })
      .def("recover_last_checkpoints",
           [](BoundSaver& self, nb::handle paths) {
             const std::vector<std::string> converted = texts_from_python(paths, path_from_python);
             without_gil([&] { self.saver().recover_last_checkpoints(converted); });
           })
      .def("set_last_checkpoints_with_time", [](BoundSaver& self, nb::handle pairs) {
        std::vector<std::pair<std::string, double>> converted;
        for (const nb::handle pair : pairs) {
          converted.emplace_back(path_from_python(pair[0]), nb::cast<double>(nb::float_(pair[1])));
        }
        self.saver().set_last_checkpoints_with_time(converted);
      });

  module.def(
      "save_saveables",
      [](nb::handle path, const nb::list& saveables, int version, bool durable, std::optional<int> threads) {
        const std::string filename = path_from_python(path);
        const auto converted = saveables_from_python(saveables);
        const WriteOptions options{.io = io_options(threads),
                                   .format = version == 1 ? Format::kV1 : Format::kV2,
                                   .durable = durable,
                                   .allow_holes = true};
        without_gil([&] { train::BaseSaverBuilder(version).save_op(filename, converted, options); });
      },
      nb::arg("path"), nb::arg("saveables"), nb::arg("version"), nb::arg("durable"), nb::arg("threads").none());
  module.def("read_saveables", [](const Reader& checkpoint, const nb::list& saveables) {
    const auto converted = saveables_from_python(saveables);
    return arrays_to_python(
        without_gil([&] { return train::BulkSaverBuilder().bulk_restore(checkpoint, converted, -1, false); }));
  });
}

void bind_saver_def(nb::module_& module) {
  module.def("serialize_saver_def", [](nb::handle def) {
    const std::string bytes = saver_def_from_python(def).serialize();
    return nb::bytes(bytes.data(), bytes.size());
  });
  module.def("parse_saver_def", [](const nb::bytes& bytes) {
    return saver_def_to_python(train::SaverDef::parse({bytes.c_str(), bytes.size()}));
  });
  module.def("read_saver_def", [](nb::handle path) {
    const std::string typed = path_from_python(path);
    const IoOptions io = io_options();
    return saver_def_to_python(without_gil([&] { return train::read_saver_def(typed, io); }));
  });
}

nb::object checkpoint_state_to_python(nb::handle folder, nb::handle latest_filename) {
  const std::string typed = path_from_python(folder);
  const train::StateFileOptions options{io_options(), path_from_python(latest_filename)};
  const std::optional<train::CheckpointState> state =
      without_gil([&] { return train::get_checkpoint_state(typed, options); });
  if (!state) {
    return nb::none();
  }
  nb::list times;
  for (const double time : state->all_model_checkpoint_timestamps) {
    times.append(time);
  }
  return nb::make_tuple(path_to_python(state->model_checkpoint_path),
                        texts_to_python(state->all_model_checkpoint_paths, path_to_python), times,
                        state->last_preserved_timestamp);
}

void bind_state_file(nb::module_& module) {
  module.def("get_checkpoint_state", checkpoint_state_to_python);
  module.def("latest_checkpoint", [](nb::handle folder, nb::handle latest_filename) {
    const std::string typed = path_from_python(folder);
    const train::StateFileOptions options{io_options(), path_from_python(latest_filename)};
    return optional_to_python(without_gil([&] { return train::latest_checkpoint(typed, options); }), path_to_python);
  });
  module.def("update_checkpoint_state", [](nb::handle folder, nb::handle newest, nb::handle paths, nb::handle times,
                                           double preserved, nb::handle latest_filename, bool relative, bool durable) {
    const std::string typed = path_from_python(folder);
    train::CheckpointState state{path_from_python(newest), texts_from_python(paths, path_from_python), {}, preserved};
    for (const nb::handle time : times) {
      state.all_model_checkpoint_timestamps.push_back(nb::cast<double>(nb::float_(time)));
    }
    const train::StateFileOptions options{io_options(), path_from_python(latest_filename), relative, durable};
    without_gil([&] { train::update_checkpoint_state(typed, state, options); });
  });
  module.def("checkpoint_exists", [](nb::handle path) {
    const std::string typed = path_from_python(path);
    const IoOptions io = io_options();
    return without_gil([&] { return train::checkpoint_exists(typed, io); });
  });
  module.def("remove_checkpoint", [](nb::handle path, nb::handle meta_graph_suffix) {
    const std::string typed = path_from_python(path);
    const train::RemoveOptions options{io_options(), path_from_python(meta_graph_suffix)};
    without_gil([&] { train::remove_checkpoint(typed, options); });
  });
}

/// From a name, a dtype and a `shape_and_slice`.
train::RestoreRequest restore_request_from_python(nb::handle request) {
  return {name_from_python(request[0]), dtype_from_python(request[1]),
          ShapeAndSlice::parse(name_from_python(request[2]))};
}

void bind_restore_ops(nb::module_& module) {
  using train::ReaderCache;
  nb::class_<ReaderCache>(module, "ReaderCache")
      .def(nb::new_([](std::size_t capacity) { return ReaderCache(capacity, {io_options()}); }))
      .def("__len__", &ReaderCache::size)
      .def("clear", &ReaderCache::clear, nb::call_guard<nb::gil_scoped_release>())
      .def("open",
           [](const ReaderCache& cache, nb::handle path) {
             const std::string typed = path_from_python(path);
             return without_gil([&] { return cache.open(typed); });
           })
      .def("restore_slice",
           [](const ReaderCache& cache, nb::handle pattern, nb::handle request, int preferred_shard) {
             const std::string typed = path_from_python(pattern);
             const train::RestoreRequest wanted = restore_request_from_python(request);
             return array_to_python(
                 without_gil([&] { return train::restore_slice(typed, wanted, preferred_shard, cache); }));
           })
      .def("restore_v2", [](const ReaderCache& cache, nb::handle prefix, const nb::list& requests) {
        const std::string typed = path_from_python(prefix);
        std::vector<train::RestoreRequest> wanted;
        for (const nb::handle request : requests) {
          wanted.push_back(restore_request_from_python(request));
        }
        return arrays_to_python(without_gil([&] { return train::restore_v2(typed, wanted, cache); }));
      });
  module.def("merge_v2_checkpoints",
             [](nb::handle prefixes, nb::handle destination, bool delete_old_dirs, bool durable) {
               const std::vector<std::string> inputs = texts_from_python(prefixes, path_from_python);
               const std::string target = path_from_python(destination);
               const train::MergeOptions options{io_options(), delete_old_dirs, durable};
               without_gil([&] { train::merge_v2_checkpoints(inputs, target, options); });
             });
}

train::VocabInfo vocab_info_from_python(nb::handle info) {
  train::VocabInfo converted{path_from_python(info.attr("new_vocab")),
                             option_of<std::int64_t>(info, "new_vocab_size"),
                             option_of<std::int64_t>(info, "num_oov_buckets"),
                             path_from_python(info.attr("old_vocab")),
                             option_of<std::int64_t>(info, "old_vocab_size"),
                             nullptr,
                             option_of<int>(info, "axis")};
  if (!info.attr("backup_initializer").is_none()) {
    converted.backup_initializer = [info](DType dtype, const Shape& shape) {
      const HeldGil gil;
      const nb::object rows = info.attr("backup_initializer")(shape_to_python(shape));
      return tensor_from_python(nb::module_::import_("numpy").attr("asarray")(rows, dtype_to_python(dtype)));
    };
  }
  return converted;
}

/// Runs a warm start, and gives the arrays that it assigned their strings.
template <typename Start>
nb::list run_warm_start(BoundVariables& bound, const Start& start) {
  const std::vector<train::Assignment> assignments = without_gil(start);
  bound.finish();
  nb::list pairs;
  for (const train::Assignment& assignment : assignments) {
    pairs.append(nb::make_tuple(name_to_python(assignment.variable), name_to_python(assignment.tensor)));
  }
  return pairs;
}

void bind_warm_start(nb::module_& module) {
  module.def("init_from_checkpoint", [](nb::handle path, const nb::list& pairs, const nb::list& leaves) {
    BoundVariables bound(BoundVariables::Use::kRestoreSome);
    const std::string typed = path_from_python(path);
    const std::vector<train::Variable> variables = bound.variables(leaves);
    std::vector<train::AssignmentRule> rules;
    for (const nb::handle pair : pairs) {
      const nb::object live = pair[1];
      rules.push_back(nb::isinstance<nb::str>(live)
                          ? train::AssignmentRule{name_from_python(pair[0]), name_from_python(live)}
                          : train::AssignmentRule{name_from_python(pair[0]), bound.variables(live)});
    }
    const IoOptions io = io_options();
    return run_warm_start(bound, [&] { return train::init_from_checkpoint(typed, rules, variables, io); });
  });
  module.def("warm_start", [](nb::handle path, const nb::list& leaves, const nb::list& patterns, nb::handle matches,
                              bool only_trainable, const nb::dict& vocabularies, const nb::dict& renames) {
    BoundVariables bound(BoundVariables::Use::kRestoreSome);
    const std::string typed = path_from_python(path);
    const std::vector<train::Variable> variables = bound.variables(leaves);
    train::WarmStartOptions options{.io = io_options(), .vars_to_warm_start = {}, .only_trainable = only_trainable};
    for (const nb::handle pattern : patterns) {
      options.vars_to_warm_start.push_back(name_from_python(pattern));
    }
    options.matches = [matches](const std::string& pattern, const std::string& name) {
      const HeldGil gil;
      return !matches(name_to_python(pattern), name_to_python(name)).is_none();
    };
    for (const auto [name, info] : vocabularies) {
      options.var_name_to_vocab_info.emplace(name_from_python(name), vocab_info_from_python(info));
    }
    for (const auto [name, stored] : renames) {
      options.var_name_to_prev_var_name.emplace(name_from_python(name), name_from_python(stored));
    }
    return run_warm_start(bound, [&] { return train::warm_start(typed, variables, options); });
  });
}

}  // namespace

void bind_saver(nb::module_& module) {
  bind_saver_class(module);
  bind_saver_def(module);
  bind_state_file(module);
  bind_restore_ops(module);
  bind_warm_start(module);
}

}  // namespace tensorkeep::python
