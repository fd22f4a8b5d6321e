#include "tensorkeep/convert.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "checkpoint/open_checkpoint.h"
#include "core/errors.h"
#include "core/text.h"
#include "storage/files.h"
#include "tensor/dtypes.h"
#include "tools/common/destination.h"
#include "tools/common/tool_input.h"
#include "tools/convert/convert_plan.h"
#include "tools/convert/shared_zeros.h"
#include "tools/graph/saved_model_check.h"

namespace tensorkeep {
namespace {

void add_graph_output(ConvertPlan& plan, bool strip_optimizer) {
  std::optional<std::string> edited = edit_object_graph(plan, strip_optimizer);
  const TensorInfo& stored = plan.reader.info(train::kObjectGraphKey);
  const std::size_t tensor = &stored - plan.reader.tensors().data();
  plan.outputs.push_back({{stored.name, stored.dtype, stored.shape, {stored.name}, edited ? "edit" : ""},
                          edited ? nullptr : lazy_stored(plan.reader, stored),
                          tensor});
  if (edited) {
    plan.edited_graph.emplace(stored.dtype, stored.shape).mutable_values<std::string>()[0] = std::move(*edited);
  }
}

/// The outputs must be sorted by name.
void refuse_bad_output_names(const ConvertPlan& plan) {
  for (std::size_t index = 0; index < plan.outputs.size(); ++index) {
    const Conversion::Written& written = plan.outputs[index].written;
    if (written.name.empty()) {
      throw InvalidArgumentError(
          fmt::format("{}: {} would get an empty name", plan.reader.path(), plan.quoted(plan.outputs[index])));
    }
    if (index > 0 && plan.outputs[index - 1].written.name == written.name) {
      throw InvalidArgumentError(fmt::format("{}: {} and {} would both become {}", plan.reader.path(),
                                             plan.quoted(plan.outputs[index - 1]), plan.quoted(plan.outputs[index]),
                                             quote(written.name)));
    }
  }
}

void refuse_what_format_cannot_hold(const ConvertPlan& plan, const std::string& destination) {
  std::vector<std::string> refused;
  for (const ConvertOutput& output : plan.outputs) {
    const Conversion::Written& written = output.written;
    const auto obstacle = writer_of(plan.format).obstacle;
    const bool is_foreign = !is_export(plan.format) && !is_in_tensorflow(written.dtype);
    const std::string why = is_foreign            ? fmt::format("it is {}", dtype_name(written.dtype))
                            : obstacle != nullptr ? obstacle(written.name, written.dtype, written.shape)
                                                  : "";
    if (!why.empty()) {
      refused.push_back(fmt::format("{} ({})", quote(written.name), why));
    }
  }
  if (!refused.empty()) {
    throw UnsupportedError(
        listed_briefly(fmt::format("{}: {} cannot hold", destination, format_name(plan.format)), refused) +
        "; exclude, cast or rename what is named");
  }
}

using AddPiece = std::function<void(const std::string& name, StreamedTensor value, Placement placement)>;

void add_converted_tensor(const AddPiece& add, const ConvertPlan& plan, const ConvertOutput& output, bool keep_slices) {
  const TensorInfo* sliced = keep_slices && output.keeps_layout ? &plan.tensors.info(output.tensor.value()) : nullptr;
  if (sliced == nullptr || sliced->slices.empty()) {
    add(output.written.name, stream_of(*output.value), {});
    return;
  }
  for (const Slice& slice : sliced->slices) {
    const Lazy part = lazy_part(output.value, resolve(slice, sliced->shape));
    StreamedTensor stream = stream_of(*part);
    stream.produce = [part, produce = stream.produce](const Slice& box, const MutableTensorView& out) {
      produce(box, out);
    };
    add(output.written.name, std::move(stream), {.part_of = {sliced->shape, slice}});
  }
}

void warn_of_lost_metadata(const ConvertPlan& plan, const IoOptions& io) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : plan.metadata) {
    if (key != "format" && !writer_of(plan.format).holds_metadata) {
      keys.push_back(quote(key));
    }
  }
  if (!keys.empty()) {
    warn(io, listed_briefly(plan.reader.path() + ": its metadata is not copied:", keys));
  }
}

void warn_of_restore_only_dtypes(const ConvertPlan& plan, const IoOptions& io) {
  const auto is_loadable = writer_of(plan.format).is_loadable;
  std::vector<std::string> names;
  for (const ConvertOutput& output : plan.outputs) {
    if (is_loadable != nullptr && !is_loadable(output.written.dtype)) {
      names.push_back(fmt::format("{} ({})", quote(output.written.name), dtype_name(output.written.dtype)));
    }
  }
  if (!names.empty()) {
    warn(io,
         listed_briefly("from V1, TensorFlow's Saver restores these but its load_checkpoint cannot read them:", names));
  }
}

Conversion describe_conversion(ConvertPlan& plan, std::string path) {
  Conversion conversion{std::move(path), plan.format, {}, std::move(plan.left_out)};
  conversion.written.reserve(plan.outputs.size());
  for (ConvertOutput& output : plan.outputs) {
    conversion.written.push_back(std::move(output.written));
  }
  std::ranges::sort(conversion.left_out, {}, &Conversion::LeftOut::name);
  return conversion;
}

WriteOptions converted_write_options(const std::string& destination, Format format, const ConvertOptions& options,
                                     const std::map<std::string, std::string>& metadata = {}) {
  if (driver_of(format).shards == nullptr && (options.shards > 1 || options.max_shard_bytes != 0)) {
    throw InvalidArgumentError(
        fmt::format("{}: {} is always one file, so it cannot be sharded", destination, format_name(format)));
  }
  if (options.keep_slices && !writer_of(format).holds_slices) {
    throw InvalidArgumentError(fmt::format("{}: {} has no slices to keep", destination, format_name(format)));
  }
  WriteOptions write{options.io, format, options.shards, options.max_shard_bytes, options.durable};
  write.allow_holes = options.keep_slices;
  if (writer_of(format).holds_metadata) {
    write.metadata = metadata;
  }
  return write;
}

/// Returns the path that opens the result.
std::string commit_outputs(const ConvertOptions& options, ConvertPlan& plan, const std::string& destination) {
  const WriteOptions write = converted_write_options(destination, plan.format, options, plan.metadata);
  Writer writer(destination, write);
  std::vector<const TensorInfo*> blanks;
  for (const ConvertOutput& output : plan.outputs) {
    if (output.is_blank) {
      blanks.push_back(&plan.tensors.info(output.tensor.value()));
    }
  }
  // A Writer stores every tensor that it lists, so with blanks the pieces go to the format directly.
  WritePlan direct{storage_for(destination, options.io), destination, write, {}};
  const auto add = [&](const std::string& name, auto value, Placement placement) {
    if (blanks.empty()) {
      writer.add(name, std::move(value), std::move(placement));
    } else {
      direct.items.emplace_back(name, std::move(value), std::move(placement));
    }
  };
  for (const ConvertOutput& output : plan.outputs) {
    if (!output.value) {
      add(output.written.name, plan.edited_graph.value().view(), {});
    } else if (!output.is_blank) {
      add_converted_tensor(add, plan, output, options.keep_slices);
    }
  }
  plan.spill.write(destination, options.io);
  return blanks.empty() ? writer.commit() : write_with_blanks(std::move(direct), blanks);
}

/// A destination that is spelled as a folder cannot be a prefix, so a SavedModel is its own template then.
std::string template_for(const Reader& source, const std::string& destination, const ConvertOptions& options) {
  if (!options.like.empty() || !options.strip_optimizer) {
    return options.like;
  }
  const std::optional<std::string> folder = saved_model_around(source);
  if (folder && (destination.ends_with('/') || is_folder(*storage_for(destination, options.io), destination))) {
    return folder->empty() ? "." : *folder;
  }
  if (folder && !options.format && !is_export(destination_format(destination)) &&
      !destination.ends_with(kSavedModelVariables)) {
    warn(options.io, fmt::format("{0} will be a checkpoint with no graph; for a smaller SavedModel write {0}/ with its "
                                 "slash, and for the checkpoint without this warning ask for the format v2",
                                 destination));
  }
  return "";
}

}  // namespace

Conversion convert(std::string_view source, const std::string& destination, const ConvertOptions& options) {
  const ConvertRequest request(options);
  if (options.like.empty() && !destination.ends_with('/')) {
    // A wrong call is refused before anything is opened.
    const Format format = destination_format(destination, options.format);
    const Writer unused(destination, converted_write_options(destination, format, options));
  }
  const Reader reader = open_for_tool(source, options.io);
  if (const std::string like = template_for(reader, destination, options); !like.empty()) {
    return convert_like(request, reader, like, destination);
  }
  const Format format = destination_format(destination, options.format);
  ConvertPlan plan(Description(reader), format, options.from);
  check_destination(destination, format, {&reader, 1}, options.force || options.dry_run, options.io);
  warn_of_misleading_ending(destination, options.format, options.io);
  plan.offers_promotion = true;
  if (!request.rules.empty()) {
    // The framework whose layout the source has is no longer that of the result.
    plan.metadata.erase("format");
  }
  return execute(request, plan, destination);
}

Conversion execute(const ConvertRequest& request, ConvertPlan& plan, const std::string& destination) {
  plan_outputs(request, plan);
  const std::shared_ptr<Storage> storage = storage_for(destination, request.options.io);
  if (const std::optional<std::string> folder = saved_model_around(*storage, destination)) {
    require_fit_to_saved_model(plan, *storage, *folder);
  }
  return write_outputs(request.options, plan, destination);
}

void plan_outputs(const ConvertRequest& request, ConvertPlan& plan) {
  select_inputs(request, plan);
  plan.tensors.naming_errors([&] { map_inputs(request, plan); });
  if (plan.outputs.empty() && plan.tensors.size() > (plan.tensors.objects() != nullptr ? 1 : 0)) {
    throw InvalidArgumentError(fmt::format("{}: no tensor is left to write", plan.reader.path()));
  }
  if (plan.keeps_graph) {
    add_graph_output(plan, request.options.strip_optimizer);
  }
  const auto name_of = [](const ConvertOutput& output) -> const std::string& { return output.written.name; };
  if (!std::ranges::is_sorted(plan.outputs, {}, name_of)) {
    std::ranges::stable_sort(plan.outputs, {}, name_of);
  }
  refuse_bad_output_names(plan);
}

Conversion write_outputs(const ConvertOptions& options, ConvertPlan& plan, const std::string& destination) {
  refuse_what_format_cannot_hold(plan, destination);
  warn_of_lost_metadata(plan, options.io);
  warn_of_restore_only_dtypes(plan, options.io);
  if (options.dry_run) {
    return describe_conversion(plan, destination);
  }
  std::string path = plan.tensors.naming_errors([&] { return commit_outputs(options, plan, destination); });
  warn_of_lossy_casts(plan, options.io);
  return describe_conversion(plan, std::move(path));
}

void require_fit_to_saved_model(const ConvertPlan& plan, Storage& storage, const std::string& folder) {
  const auto name_of = [](const ConvertOutput& output) -> const std::string& { return output.written.name; };
  const std::vector<Misfit> misfits = find_misfits(storage, folder, [&](const std::string& key) {
    const auto found = std::ranges::lower_bound(plan.outputs, key, {}, name_of);
    const bool is_there = !is_export(plan.format) && found != plan.outputs.end() && found->written.name == key;
    return is_there ? std::optional(TensorInfo{key, found->written.dtype, found->written.shape}) : std::nullopt;
  });
  if (!misfits.empty()) {
    throw InvalidArgumentError(plan.tensors.with_names(fmt::format(
        "the graph of the SavedModel {} could not restore the result, in which {}{}. To put new values into a "
        "SavedModel or to strip it, give --like and a new folder",
        folder.empty() ? "." : folder, misfits[0].description,
        misfits.size() > 1 ? fmt::format(" (and {} more)", misfits.size() - 1) : "")));
  }
}

void warn_of_lossy_casts(const ConvertPlan& plan, const IoOptions& io) {
  std::vector<std::string> names;
  for (std::size_t tensor = 0; tensor < plan.cast_lost.size(); ++tensor) {
    if (plan.cast_lost[tensor]) {
      names.push_back(plan.quoted(tensor));
    }
  }
  if (!names.empty()) {
    warn(io,
         listed_briefly(plan.reader.path() + ": the cast met values beyond the range of the new dtype, which are now "
                                             "infinite, NaN or clamped, in",
                        names));
  }
}

}  // namespace tensorkeep
