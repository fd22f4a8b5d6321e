// A conversion into a template is two plans. The first makes values from the source, as for an export. The second
// copies the template, and takes each value from the first where it can.

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "core/text.h"
#include "storage/files.h"
#include "storage/folder_tree.h"
#include "storage/paths.h"
#include "tensor/cast.h"
#include "tools/common/destination.h"
#include "tools/common/tool_input.h"
#include "tools/convert/convert_plan.h"
#include "tools/convert/template_values.h"
#include "tools/graph/saved_model_check.h"

namespace tensorkeep {
namespace {

/// Where the copy of a template goes, and the files that it has besides its tensors.
class TemplateFiles {
 public:
  TemplateFiles(const Reader& like, const std::string& typed, std::string destination, const ConvertOptions& options)
      : like_(like),
        options_(options),
        from_(storage_for(like.path(), options.io)),
        to_(storage_for(destination, options.io)),
        prefix_(destination) {
    const bool names_variables = prefix_.ends_with(kSavedModelVariables);
    const std::optional<std::string> around = saved_model_around(like);
    if (names_variables || !around || base_name(typed).starts_with("variables")) {
      graph_folder_ = names_variables ? around : std::nullopt;
      return;
    }
    graph_folder_ = around;
    destination.erase(std::max<std::size_t>(destination.find_last_not_of('/') + 1, 1));
    folder_ = destination;
    prefix_ = join_path(destination, kSavedModelVariables);
  }

  /// The checkpoint to write.
  const std::string& prefix() const { return prefix_; }
  /// Whether that is to serve as the variables of a SavedModel, and so must keep every key.
  bool serves_graph() const { return graph_folder_.has_value(); }
  /// The new SavedModel, if it is a whole one.
  const std::optional<std::string>& folder() const { return folder_; }

  void check(const Reader& source) {
    const Format format = like_.format();
    const std::string& named = folder_.value_or(prefix_);
    with_context([&] { return fmt::format("a copy of {} has its format", like_.path()); },
                 [&] {
                   if (destination_format(named, options_.format.value_or(format)) != format) {
                     throw InvalidArgumentError(fmt::format("that is {}", format_name(format)));
                   }
                 });
    const std::array<Reader, 2> sources = {source, like_};
    check_destination(prefix_, format, sources, options_.force || options_.dry_run, options_.io);
    if (!folder_) {
      return;
    }
    const auto canonical = [](Storage& storage, const std::string& path) {
      return storage.canonical(path.empty() ? "." : path) + "/";
    };
    if (canonical(*to_, *folder_).starts_with(canonical(*from_, graph_folder_.value()))) {
      throw InvalidArgumentError(fmt::format("{}: the copy cannot lie within its template", *folder_));
    }
    if (is_file(*to_, *folder_)) {
      throw IoError(fmt::format("{}: it is a file, but a SavedModel is a folder", *folder_), EEXIST);
    }
    tree_ = list_folder_tree(*from_, graph_folder_.value());
    std::erase_if(tree_.files, [](const std::string& file) { return file.starts_with(kSavedModelVariables); });
    for (const std::string& file : tree_.files) {
      if (!options_.force && !options_.dry_run && is_file(*to_, join_path(*folder_, file))) {
        throw IoError(fmt::format("{} already exists; to overwrite it, give --force (in Python, force=True)",
                                  join_path(*folder_, file)),
                      EEXIST);
      }
    }
  }

  /// Throws unless the graph that will read the result can.
  void require_fit(const ConvertPlan& plan) const {
    if (folder_) {
      require_fit_to_saved_model(plan, *from_, graph_folder_.value());
    } else if (const std::optional<std::string> around = saved_model_around(*to_, prefix_)) {
      require_fit_to_saved_model(plan, *to_, *around);
    }
  }

  /// The graph goes last, so that a folder which was left unfinished is no SavedModel.
  void copy_other_files() {
    if (!folder_) {
      // The graph of a checkpoint restores every key, so it is of no use beside a stripped one.
      if (const std::string meta = like_.path() + ".meta"; !options_.strip_optimizer && is_file(*from_, meta)) {
        copy_file(*from_, meta, *to_, prefix_ + ".meta", options_.durable);
      }
      return;
    }
    for (const std::string& inner : tree_.folders) {
      make_folders(*to_, join_path(*folder_, inner), options_.durable);
    }
    std::stable_partition(tree_.files.begin(), tree_.files.end(),
                          [](const std::string& file) { return file != kSavedModelGraph; });
    for (const std::string& file : tree_.files) {
      copy_file(*from_, join_path(graph_folder_.value(), file), *to_, join_path(*folder_, file), options_.durable);
    }
  }

 private:
  const Reader& like_;
  const ConvertOptions& options_;
  std::shared_ptr<Storage> from_;
  std::shared_ptr<Storage> to_;
  std::string prefix_;
  std::optional<std::string> graph_folder_;
  std::optional<std::string> folder_;
  FolderTree tree_;
};

/// Settings take no room, and serving may read a generator or what passes for a metric, so these keep their values.
bool can_be_blank(const Description& like, std::size_t tensor) {
  const Purpose& purpose = like.purpose(tensor);
  const TensorInfo& info = like.info(tensor);
  return purpose.is_training_state && !purpose.is_counter && !info.shape.empty() && is_numeric(info.dtype);
}

/// Says of each output where its value comes from.
void describe_sources(ConvertPlan& copy, std::span<const ConvertOutput* const> values) {
  for (ConvertOutput& output : copy.outputs) {
    Conversion::Written& written = output.written;
    const ConvertOutput* value = output.is_blank ? nullptr : values[output.tensor.value()];
    written.sources = value == nullptr ? std::vector<std::string>() : value->written.sources;
    written.steps = value != nullptr ? value->written.steps : output.is_blank ? "zeros" : "from the template";
    if (value != nullptr && value->written.dtype != written.dtype) {
      written.steps += fmt::format("{}cast {}", written.steps.empty() ? "" : ", ", dtype_name(written.dtype));
    }
  }
}

}  // namespace

Conversion convert_like(const ConvertRequest& request, const Reader& source, const std::string& like,
                        const std::string& destination) {
  const ConvertOptions& options = request.options;
  if (options.cast) {
    throw InvalidArgumentError("a copy of a template has the template's dtypes, so it cannot be cast");
  }
  const Reader template_reader = open_for_tool(like, options.io);
  TemplateFiles files(template_reader, like, destination, options);
  files.check(source);
  if (options.strip_optimizer && files.serves_graph() && options.max_shard_bytes != 0) {
    throw InvalidArgumentError(
        "the zeros of a stripped SavedModel lie in one run, so give a number of shards, not a size");
  }

  ConvertPlan values(Description(source), template_reader.format(), options.from, false);
  values.offers_promotion = true;
  values.fills_template = true;
  plan_outputs(request, values);
  ConvertPlan copy(template_reader, template_reader.format());
  copy.is_template = true;
  const std::vector<const ConvertOutput*> value_for = find_template_values(options, values, copy.tensors);
  // Nobody asks, since every dtype that is trained has a zero and a one.
  std::atomic<bool> constant_lost = false;
  copy.value_of = [&](const TensorInfo& tensor) {
    const ConvertOutput* output = value_for[copy.tensors.position_of(tensor)];
    if (output == nullptr) {
      return lazy_stored(copy.reader, tensor);
    }
    std::atomic<bool>& lost = output->tensor ? values.cast_lost[*output->tensor] : constant_lost;
    return output->written.dtype != tensor.dtype ? lazy_cast(output->value, tensor.dtype, lost) : output->value;
  };

  ConvertOptions writing{.io = options.io};
  writing.strip_optimizer = options.strip_optimizer && !files.serves_graph();
  writing.shards = options.shards;
  writing.max_shard_bytes = options.max_shard_bytes;
  writing.durable = options.durable;
  writing.keep_slices = !is_export(copy.format);
  writing.dry_run = options.dry_run;
  plan_outputs(ConvertRequest(writing), copy);
  for (ConvertOutput& output : copy.outputs) {
    output.is_blank =
        options.strip_optimizer && files.serves_graph() && can_be_blank(copy.tensors, output.tensor.value());
  }
  files.require_fit(copy);
  describe_sources(copy, value_for);

  if (!options.dry_run) {
    values.spill.write(files.prefix(), options.io);
  }
  Conversion conversion = values.tensors.naming_errors([&] { return write_outputs(writing, copy, files.prefix()); });
  if (!options.dry_run) {
    files.copy_other_files();
    warn_of_lossy_casts(values, options.io);
  }
  conversion.path = files.folder().value_or(conversion.path);
  conversion.left_out = std::move(values.left_out);
  std::ranges::sort(conversion.left_out, {}, &Conversion::LeftOut::name);
  return conversion;
}

}  // namespace tensorkeep
