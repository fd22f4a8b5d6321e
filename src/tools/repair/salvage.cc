#include <fmt/core.h>

#include <algorithm>

#include "core/errors.h"
#include "tensorkeep/repair.h"
#include "tools/common/destination.h"
#include "tools/convert/convert_plan.h"
#include "tools/graph/graph_rebuilding.h"
#include "tools/repair/readable_problems.h"
#include "tools/repair/verifier.h"

namespace tensorkeep {
namespace {

[[noreturn]] void throw_nothing_intact(const Verification& report) {
  std::string message = report.path + ": no tensor is intact, so nothing was written";
  for (const Problem& problem : report.problems) {
    message += fmt::format("\n  {}: {}", problem.file, problem.description);
  }
  throw CorruptError(message);
}

/// As `convert` would, with readable names and no graph.
std::string export_intact_objects(const Reader& reader, std::span<const std::string> lost, const std::string& target,
                                  Format format, const IoOptions& io) {
  const ConvertOptions options{.io = io};
  ConvertPlan plan(reader, format);
  plan.lost = lost;
  return execute(ConvertRequest(options), plan, target).path;
}

std::string copy_intact_tensors(const Reader& reader, std::span<const TensorInfo* const> intact, bool lost_graph,
                                const std::string& target, Format format, const IoOptions& io) {
  Writer writer(target, {.io = io, .format = format});
  std::vector<Lazy> values;
  for (const TensorInfo* tensor : intact) {
    writer.add(tensor->name, stream_of(*values.emplace_back(lazy_stored(reader, *tensor))));
  }
  // TensorFlow writes the graph last, so it is the first thing that a cut takes, and without it nothing is restored.
  const std::optional<std::string> graph =
      lost_graph && writer_of(format).holds_objects ? rebuild_object_graph(intact) : std::nullopt;
  if (graph) {
    writer.add(std::string(train::kObjectGraphKey), TensorView{DType::kString, {}, &*graph});
    warn(io,
         "the object graph is lost, so a new one is made from the keys. It restores the intact variables into the "
         "same objects that saved them, and leaves the lost ones as they are");
  } else if (lost_graph) {
    warn(io, "the object graph is lost, so tensors keep their keys, and can be read only by those");
  }
  return writer.commit();
}

}  // namespace

Salvage salvage(std::string_view source, std::string_view destination, const SalvageOptions& options) {
  const std::string target(destination);
  const Format format = destination_format(target);
  Verifier verifier(source, options.io);
  const Reader* reader = verifier.reader();
  if (reader == nullptr) {
    throw_nothing_intact(verifier.check());
  }
  check_destination(target, format, {reader, 1}, options.force, options.io);
  warn_of_misleading_ending(target, std::nullopt, options.io);

  Salvage result{.source = verifier.check()};
  add_readable_names(result.source, reader);
  if (result.source.intact == 0 && !result.source.problems.empty()) {
    throw_nothing_intact(result.source);
  }
  const std::vector<const TensorInfo*> intact = verifier.intact_tensors();
  for (const TensorInfo& tensor : reader->tensors()) {
    if (!std::ranges::binary_search(intact, &tensor)) {
      result.lost.push_back(tensor.name);
    }
  }
  const bool lost_graph = std::ranges::binary_search(result.lost, std::string(train::kObjectGraphKey));
  const bool has_graph = !lost_graph && reader->find(train::kObjectGraphKey) != nullptr;
  result.path = has_graph && !writer_of(format).holds_objects
                    ? export_intact_objects(*reader, result.lost, target, format, options.io)
                    : copy_intact_tensors(*reader, intact, lost_graph, target, format, options.io);
  return result;
}

}  // namespace tensorkeep
