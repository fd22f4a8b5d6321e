#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "folder/inventory.h"
#include "folder/missing_checkpoint.h"
#include "storage/files.h"
#include "tensorkeep/arithmetic.h"
#include "tensorkeep/state_file.h"
#include "tools/common/destination.h"
#include "tools/common/name_filter.h"
#include "tools/common/tensor_aliases.h"
#include "tools/common/tool_input.h"
#include "tools/convert/convert_plan.h"
#include "tools/convert/mean.h"

namespace tensorkeep {
namespace {

/// The checkpoints of a training folder, oldest first.
std::vector<std::string> checkpoint_history(const std::string& folder, const IoOptions& io) {
  const std::shared_ptr<Storage> storage = storage_for(folder, io);
  if (storage->traits().is_file_system && !is_folder(*storage, folder)) {
    throw NotFoundError(fmt::format("{}: there is no such training folder", folder));
  }
  if (std::optional<train::CheckpointState> state = train::get_checkpoint_state(folder, {.io = io})) {
    std::vector<std::string> listed = std::move(state->all_model_checkpoint_paths);
    std::erase(listed, state->model_checkpoint_path);
    listed.push_back(state->model_checkpoint_path);
    return listed;
  }
  std::vector<std::string> found = checkpoints_among(*storage, paths_in_folder(*storage, folder));
  if (!is_one_series(found)) {
    throw NotFoundError(
        fmt::format("{}: no state file says in which order these were saved; name the ones to average:{}", folder,
                    candidate_lines(found)));
  }
  return found;
}

std::vector<std::string> paths_to_average(const std::vector<std::string>& sources, const AverageOptions& options) {
  if (sources.empty() || options.last < 0 || (options.last != 0 && sources.size() != 1)) {
    throw InvalidArgumentError(
        "give the checkpoints to average, or one training folder and how many of its last to take");
  }
  if (options.last == 0) {
    return sources;
  }
  const std::vector<std::string> history = checkpoint_history(sources[0], options.io);
  if (history.size() < static_cast<std::size_t>(options.last)) {
    throw NotFoundError(fmt::format("{}: the last {} are wanted, but it has only {}{}", sources[0], options.last,
                                    counted(history.size(), "checkpoint"), candidate_lines(history)));
  }
  return {history.end() - options.last, history.end()};
}

void require_same_tensors(const Reader& source, const Reader& last, const NameFilter& filter) {
  const auto describe = [](const TensorInfo* tensor) {
    return tensor == nullptr ? "absent" : fmt::format("{} {}", dtype_name(tensor->dtype), shape_text(tensor->shape));
  };
  std::vector<std::string> lines;
  for (const Reader* side : {&source, &last}) {
    const TensorAliases aliases(*side);
    for (const TensorInfo& tensor : side->tensors()) {
      const TensorInfo* here = source.find(tensor.name);
      const TensorInfo* there = last.find(tensor.name);
      const bool is_new = side == &source || here == nullptr;
      const bool agree =
          here != nullptr && there != nullptr && here->dtype == there->dtype && here->shape == there->shape;
      if (is_new && !agree && aliases.is_kept(filter, tensor)) {
        lines.push_back(fmt::format("{} is {} in the first, {} in the second", quote(tensor.name), describe(here),
                                    describe(there)));
      }
    }
  }
  if (!lines.empty()) {
    throw MismatchError(fmt::format("{} and {} cannot be averaged, since they disagree on {}:{}", source.path(),
                                    last.path(), counted(lines.size(), "tensor"), candidate_lines(lines)));
  }
}

}  // namespace

Average average(const std::vector<std::string>& sources, std::string_view destination, const AverageOptions& options) {
  const NameFilter filter(options.include, options.exclude);
  const std::string target(destination);
  const Format format = destination_format(target);
  Average result;
  std::vector<Reader> readers;
  for (const std::string& path : paths_to_average(sources, options)) {
    result.sources.push_back(readers.emplace_back(open_for_tool(path, options.io)).path());
  }
  const Reader& last = readers.back();
  for (const Reader& reader : std::span(readers).first(readers.size() - 1)) {
    require_same_tensors(reader, last, filter);
  }
  check_destination(target, format, readers, options.force, options.io);

  // Choosing tensors, keeping an object graph true and exporting readable names are all as in a conversion.
  ConvertOptions writing{.io = options.io};
  writing.include = options.include;
  writing.exclude = options.exclude;
  writing.durable = options.durable;
  ConvertPlan plan(last, format);
  plan.value_of = [&last, mean_of = lazy_means(readers)](const TensorInfo& tensor) {
    return is_averaged(tensor.dtype) ? mean_of(tensor) : lazy_stored(last, tensor);
  };
  Conversion conversion = execute(ConvertRequest(writing), plan, target);
  for (const Conversion::Written& written : conversion.written) {
    ++(is_averaged(written.dtype) ? result.averaged : result.copied);
  }
  result.path = std::move(conversion.path);
  return result;
}

}  // namespace tensorkeep
