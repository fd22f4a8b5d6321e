#include "tensorkeep/convert.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "checkpoint/open_checkpoint.h"
#include "core/errors.h"
#include "core/text.h"
#include "engine/write/export_plan.h"
#include "formats/safetensors/safetensors_source.h"
#include "formats/v1/tensor_slices.h"
#include "tools/common/destination.h"
#include "tools/common/tool_input.h"
#include "tools/convert/convert_plan.h"

namespace tensorkeep {
namespace {

/// Adds the output for the object graph. Returns the memory that holds an edited one.
std::optional<Tensor> add_graph_output(ConvertPlan& plan, bool strip_optimizer) {
  std::optional<std::string> edited = edit_object_graph(plan, strip_optimizer);
  const TensorInfo& stored = plan.reader.info(train::kObjectGraphKey);
  const std::size_t tensor = &stored - plan.reader.tensors().data();
  plan.outputs.push_back({{stored.name, stored.dtype, stored.shape, {stored.name}, edited ? "edit" : ""},
                          edited ? nullptr : lazy_stored(plan.reader, stored),
                          tensor});
  if (!edited) {
    return std::nullopt;
  }
  Tensor graph(stored.dtype, stored.shape);
  graph.mutable_values<std::string>()[0] = std::move(*edited);
  return graph;
}

/// The outputs must be sorted by name.
void refuse_bad_output_names(const ConvertPlan& plan) {
  for (std::size_t index = 0; index < plan.outputs.size(); ++index) {
    const Conversion::Written& written = plan.outputs[index].written;
    if (written.name.empty()) {
      throw InvalidArgumentError(
          fmt::format("{}: {} would get an empty name", plan.reader.path(), quote(written.sources[0])));
    }
    if (index > 0 && plan.outputs[index - 1].written.name == written.name) {
      throw InvalidArgumentError(fmt::format("{}: {} and {} would both become {}", plan.reader.path(),
                                             quote(plan.outputs[index - 1].written.sources[0]),
                                             quote(written.sources[0]), quote(written.name)));
    }
  }
}

void refuse_what_format_cannot_hold(const ConvertPlan& plan, const std::string& destination) {
  std::vector<std::string> refused;
  for (const ConvertOutput& output : plan.outputs) {
    const Conversion::Written& written = output.written;
    std::string why;
    if (plan.format == Format::kV1 && format::value_field(written.dtype) == nullptr) {
      why = fmt::format("it is {}", dtype_name(written.dtype));
    } else if (is_export(plan.format)) {
      why = export_obstacle(plan.format, written.name, written.dtype, written.shape);
    }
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

void add_converted_tensor(Writer& writer, const ConvertPlan& plan, const ConvertOutput& output, bool keep_slices) {
  const TensorInfo* sliced =
      keep_slices && output.keeps_layout ? &plan.reader.info(output.written.sources[0]) : nullptr;
  if (sliced == nullptr || sliced->slices.empty()) {
    writer.add(output.written.name, stream_of(*output.value));
    return;
  }
  for (const Slice& slice : sliced->slices) {
    const Lazy part = lazy_part(output.value, resolve(slice, sliced->shape));
    StreamedTensor stream = stream_of(*part);
    stream.produce = [part, produce = stream.produce](const Slice& box, const MutableTensorView& out) {
      produce(box, out);
    };
    writer.add(output.written.name, std::move(stream), {.part_of = {sliced->shape, slice}});
  }
}

void warn_of_lost_metadata(const ConvertPlan& plan, const IoOptions& io) {
  std::vector<std::string> keys;
  for (const std::string& key : safetensors_metadata_keys(OpenCheckpoint::of(plan.reader).source())) {
    keys.push_back(quote(key));
  }
  if (!keys.empty()) {
    warn(io, listed_briefly(plan.reader.path() + ": its metadata is not copied:", keys));
  }
}

void warn_of_restore_only_dtypes(const ConvertPlan& plan, const IoOptions& io) {
  constexpr std::array kLoadable = {DType::kFloat32, DType::kFloat64, DType::kInt8, DType::kInt16, DType::kInt32,
                                    DType::kInt64,   DType::kUInt8,   DType::kBool, DType::kString};
  std::vector<std::string> names;
  for (const ConvertOutput& output : plan.outputs) {
    if (plan.format == Format::kV1 && std::ranges::find(kLoadable, output.written.dtype) == kLoadable.end()) {
      names.push_back(fmt::format("{} ({})", quote(output.written.name), dtype_name(output.written.dtype)));
    }
  }
  if (!names.empty()) {
    warn(io,
         listed_briefly("from V1, TensorFlow's Saver restores these but its load_checkpoint cannot read them:", names));
  }
}

void warn_of_lossy_casts(const ConvertPlan& plan, const IoOptions& io) {
  std::vector<std::string> names;
  for (std::size_t tensor = 0; tensor < plan.cast_lost.size(); ++tensor) {
    if (plan.cast_lost[tensor]) {
      names.push_back(quote(plan.reader.tensors()[tensor].name));
    }
  }
  if (!names.empty()) {
    warn(io,
         listed_briefly(plan.reader.path() + ": the cast met values beyond the range of the new dtype, which are now "
                                             "infinite, NaN or clamped, in",
                        names));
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

Writer converted_checkpoint_writer(const std::string& destination, Format format, const ConvertOptions& options) {
  if (format == Format::kNpz && (options.shards > 1 || options.max_shard_bytes != 0)) {
    throw InvalidArgumentError(fmt::format("{}: npz is always one file, so it cannot be sharded", destination));
  }
  if (options.keep_slices && is_export(format)) {
    throw InvalidArgumentError(fmt::format("{}: {} has no slices to keep", destination, format_name(format)));
  }
  WriteOptions write{options.io, format, options.shards, options.max_shard_bytes, options.durable};
  write.allow_holes = options.keep_slices;
  return Writer(destination, std::move(write));
}

}  // namespace

Conversion convert(std::string_view source, const std::string& destination, const ConvertOptions& options) {
  const ConvertRequest request(options);
  const Format format = destination_format(destination, options.format);
  // A wrong call is refused before anything is opened.
  converted_checkpoint_writer(destination, format, options);
  ConvertPlan plan(open_for_tool(source, options.io), format);
  check_destination(destination, format, {&plan.reader, 1}, options.force || options.dry_run, options.io);
  plan.offers_promotion = true;
  return execute(request, plan, destination);
}

Conversion execute(const ConvertRequest& request, ConvertPlan& plan, const std::string& destination) {
  const ConvertOptions& options = request.options;
  Writer writer = converted_checkpoint_writer(destination, plan.format, options);
  select_inputs(request, plan);
  map_inputs(request, plan);
  if (plan.outputs.empty() && plan.reader.tensors().size() > (plan.graph ? 1 : 0)) {
    throw InvalidArgumentError(fmt::format("{}: no tensor is left to write", plan.reader.path()));
  }
  const std::optional<Tensor> graph = plan.keeps_graph ? add_graph_output(plan, options.strip_optimizer) : std::nullopt;
  const auto name_of = [](const ConvertOutput& output) -> const std::string& { return output.written.name; };
  if (!std::ranges::is_sorted(plan.outputs, {}, name_of)) {
    std::ranges::stable_sort(plan.outputs, {}, name_of);
  }
  refuse_bad_output_names(plan);
  refuse_what_format_cannot_hold(plan, destination);
  warn_of_lost_metadata(plan, options.io);
  warn_of_restore_only_dtypes(plan, options.io);
  if (options.dry_run) {
    return describe_conversion(plan, destination);
  }

  for (const ConvertOutput& output : plan.outputs) {
    if (output.value) {
      add_converted_tensor(writer, plan, output, options.keep_slices);
    } else {
      writer.add(output.written.name, graph.value().view());
    }
  }
  plan.spill.write(destination, options.io);
  std::string path = writer.commit();
  warn_of_lossy_casts(plan, options.io);
  return describe_conversion(plan, std::move(path));
}

}  // namespace tensorkeep
