#include "tools/port/port.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "core/parallel.h"
#include "core/text.h"
#include "tools/common/tool_input.h"
#include "tools/convert/convert_plan.h"
#include "tools/port/keras_flow.h"
#include "tools/port/matching.h"
#include "tools/port/port_rules.h"
#include "tools/port/settings.h"
#include "tools/port/stored_layers.h"

namespace tensorkeep::port {
namespace {

/// Telling like layers apart takes time with the square of their number.
constexpr std::size_t kMostPortedLayers = 10'000;

Model describe_source(const Description& tensors, const Model& module, const IoOptions& io) {
  const auto lacks = [&](const auto& is_such) { return std::ranges::none_of(module.layers, is_such); };
  Grain grain{lacks([](const Layer& layer) { return layer.kind == LayerKind::kAttention; }),
              lacks([](const Layer& layer) { return layer.weight("backward/weight_ih") != nullptr; }) &&
                  !lacks([](const Layer& layer) { return layer.kind == LayerKind::kRecurrent; })};
  for (const Layer& layer : module.layers) {
    if (layer.kind == LayerKind::kTensor && !layer.is_set_aside) {
      grain.bare_shapes.insert(layer.weights.at("value").shape);
    }
  }
  Model source{find_stored_layers(tensors, grain)};
  if (std::max(source.layers.size(), module.layers.size()) > kMostPortedLayers) {
    throw UnsupportedError(
        fmt::format("{}: a port takes at most {} layers on each side", tensors.reader().path(), kMostPortedLayers));
  }
  std::vector<Shape> examples;
  for (const Step& step : module.steps) {
    if (step.kind == Step::Kind::kInput) {
      examples.push_back(step.shape);
    }
  }
  add_keras_flow(source, tensors.reader(), examples, io);
  return source;
}

bool is_all_zeros(const Description& tensors, const Weight& weight) {
  const Tensor values = tensors.reader().read(tensors.info(tensors.require(weight.name)).name);
  const std::string_view bytes(static_cast<const char*>(values.data()), byte_size(values.dtype(), values.shape()));
  return bytes.find_first_not_of('\0') == std::string_view::npos;
}

std::vector<std::pair<std::string, Tensor>> values_by_rules(const Description& tensors, const PortRules& rules,
                                                            const IoOptions& io) {
  // The rules drop what is no weight on purpose.
  ConvertOptions options{.io = io};
  options.io.warn = [](const std::string&) {};
  ConvertRequest request(options);
  request.rules = parse_rules(rules.text, "the rules of the port", false);
  ConvertPlan plan(tensors, Format::kSafetensors);
  plan_outputs(request, plan);
  plan.spill.write(std::filesystem::temp_directory_path() / "tensorkeep", io);

  const auto name_of = [](const ConvertOutput& output) -> const std::string& { return output.written.name; };
  std::vector<std::pair<std::string, Tensor>> values(rules.filled.size());
  tensors.naming_errors([&] {
    parallel_for(values.size(), thread_count(io.threads), [&](std::size_t index, Scratch&) {
      const Weight& wanted = rules.filled[index];
      const auto output = std::ranges::lower_bound(plan.outputs, wanted.name, {}, name_of);
      const Shape shape = output == plan.outputs.end() ? Shape() : output->written.shape;
      if (output == plan.outputs.end() || name_of(*output) != wanted.name || shape != wanted.shape) {
        throw MismatchError(fmt::format(
            "{}: {} is {} in the module, but its value would be {}; give its pair the steps that it needs, as in \"{} "
            "| transpose\"",
            tensors.reader().path(), quote(wanted.name), shape_text(wanted.shape), shape_text(shape), wanted.name));
      }
      values[index] = {wanted.name, Tensor(output->written.dtype, shape)};
      if (element_count(shape) > 0) {
        output->value->fill(whole_box(shape), values[index].second.mutable_view());
      }
    });
  });
  return values;
}

}  // namespace

Port port_weights(std::string_view source_path, std::string_view module_trace, std::span<const HandPair> pairs,
                  const IoOptions& io) {
  const Description tensors(open_for_tool(source_path, io));
  TracedModule module = parse_module_trace(module_trace);
  Model source = describe_source(tensors, module.model, io);
  const HandChoices choices = apply_hand_pairs(pairs, source, module.model);

  Port port;
  const Matching matching = match_layers(source, module.model, choices, port.findings);
  for (std::size_t layer = 0; layer < source.layers.size(); ++layer) {
    if (const std::optional<std::size_t> partner = matching.partner[layer]) {
      port.pairs.emplace_back(source.layers[layer].name, module.model.layers[*partner].name);
    }
  }
  for (const HandChoices::Transfer& transfer : choices.transfers) {
    port.pairs.emplace_back(transfer.source.name, transfer.module.name + transfer.steps);
  }
  // What follows from a doubt about the pairs would only bury it.
  if (!port.findings.doubts.empty()) {
    return port;
  }
  compare_settings(source, module.model, matching, port.findings);
  const std::vector<Reordering> reorderings = plan_reorderings(source, module.model, matching, port.findings);
  PortRules rules = write_port_rules(
      source, module, matching, reorderings, choices.transfers,
      [&](const Weight& weight) { return is_all_zeros(tensors, weight); }, port.findings);
  if (port.findings.doubts.empty()) {
    port.values = rules.filled.empty() ? port.values : values_by_rules(tensors, rules, io);
    port.rules = std::move(rules.text);
  }
  return port;
}

}  // namespace tensorkeep::port
