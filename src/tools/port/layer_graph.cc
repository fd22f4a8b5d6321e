#include "tools/port/layer_graph.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/static_regex.h"

namespace tensorkeep::port {
namespace {

/// The nodes that feed one part of a value, each with the operations since.
using FedPart = std::map<std::size_t, std::uint64_t>;
using FedValue = std::vector<FedPart>;

/// The lowest bits tell which input of an ordered step a value was.
constexpr std::size_t kOperandBits = 3;

std::uint64_t operation_bit(const Step& step, std::size_t fed_inputs) {
  // The first two count only where they join values. Each has the spellings of both frameworks, as by name_words.
  static constinit std::array<StaticRegex, 18> operations = {StaticRegex("[ir]?add|average"),
                                                             StaticRegex("[ir]?mul|multiply"),
                                                             StaticRegex("maximum"),
                                                             StaticRegex("minimum"),
                                                             StaticRegex("relu"),
                                                             StaticRegex("relu6|hardtanh"),
                                                             StaticRegex("leakyrelu"),
                                                             StaticRegex("elu"),
                                                             StaticRegex("selu"),
                                                             StaticRegex("gelu"),
                                                             StaticRegex("silu|swish"),
                                                             StaticRegex("hards(?:ilu|wish)"),
                                                             StaticRegex("sigmoid"),
                                                             StaticRegex("tanh"),
                                                             StaticRegex("softplus"),
                                                             StaticRegex("softmax"),
                                                             StaticRegex(".*max.*pool.*|a?max"),
                                                             StaticRegex(".*(?:avg|average).*pool.*|mean")};
  const std::string plain = fmt::format("{}", fmt::join(name_words(step.operation), ""));
  for (std::size_t index = fed_inputs > 1 ? 0 : 2; !step.layer && index < operations.size(); ++index) {
    if (RE2::FullMatch(plain, *operations[index])) {
      return std::uint64_t{1} << (kOperandBits + index);
    }
  }
  return 0;
}

void merge_part(FedPart& into, const FedPart& part) {
  for (const auto& [node, operations] : part) {
    into[node] |= operations;
  }
}

/// Parts stay apart if every value that has several has as many.
FedValue merged_values(const std::vector<FedValue>& values) {
  std::size_t count = values.empty() ? 0 : 1;
  bool is_aligned = true;
  for (const FedValue& value : values) {
    is_aligned = is_aligned && (count == 1 || value.size() == 1 || value.size() == count);
    count = std::max(count, value.size());
  }
  FedValue merged(is_aligned ? count : 1);
  for (const FedValue& value : values) {
    for (std::size_t index = 0; index < std::max(merged.size(), value.size()); ++index) {
      merge_part(merged[index % merged.size()], value[index % value.size()]);
    }
  }
  return merged;
}

/// Neighbouring parts with the same feeders become one, as the outputs of a cell in a loop do.
FedValue concatenated_values(const std::vector<FedValue>& values) {
  FedValue joined;
  for (const FedValue& value : values) {
    for (const FedPart& part : value) {
      const auto node_of = &FedPart::value_type::first;
      if (joined.empty() || !std::ranges::equal(joined.back(), part, {}, node_of, node_of)) {
        joined.emplace_back();
      }
      merge_part(joined.back(), part);
    }
  }
  return joined;
}

FedValue input_of(const Step& step, const std::vector<FedValue>& values) {
  std::vector<FedValue> inputs;
  for (const std::size_t input : step.inputs) {
    if (!values[input].empty()) {
      inputs.push_back(values[input]);
    }
  }
  const bool concatenates = step.kind == Step::Kind::kConcatenate;
  const std::uint64_t operation = operation_bit(step, inputs.size());
  // A Lambda may use its arguments in any order.
  static constinit StaticRegex product("(?i)matmul|dot");
  const bool is_understood = step.kind != Step::Kind::kUnknown || RE2::FullMatch(step.operation, *product);
  const bool has_place = step.is_ordered && is_understood && !concatenates && inputs.size() > 1;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    for (FedPart& part : inputs[index]) {
      for (auto& [node, operations] : part) {
        operations |= operation | (has_place ? std::uint64_t{1} << std::min(index, kOperandBits - 1) : 0);
      }
    }
  }
  return concatenates ? concatenated_values(inputs) : merged_values(inputs);
}

}  // namespace

LayerGraph::LayerGraph(const Model& model)
    : feeders(model.layers.size()), consumers(model.layers.size()), parts(model.layers.size()) {
  const auto link = [&](const FedValue& input, std::size_t to) {
    for (std::size_t place = 0; place < input.size(); ++place) {
      for (const auto& [from, operations] : input[place]) {
        for (Link* one : {from != to && is_layer(to) ? &feeders[to][from] : nullptr,
                          from != to && is_layer(from) ? &consumers[from][to] : nullptr}) {
          if (one != nullptr) {
            one->operations |= operations;
            one->places.insert(place);
          }
        }
      }
    }
  };
  const auto layers_in = [&](const FedPart& part) {
    std::set<std::size_t> layers;
    for (auto entry = part.begin(); entry != part.end() && is_layer(entry->first); ++entry) {
      layers.insert(entry->first);
    }
    return layers;
  };
  std::vector<FedValue> values;
  for (const Step& step : model.steps) {
    const std::size_t terminal = model.layers.size() + values.size();
    FedValue value = input_of(step, values);
    if (step.kind == Step::Kind::kInput) {
      value = {{{terminal, 0}}};
    } else if (step.kind == Step::Kind::kOutput) {
      link(value, terminal);
    } else if (const std::optional<std::size_t> layer = step.layer; layer && !model.layers[*layer].is_set_aside) {
      link(value, *layer);
      if (parts[*layer].empty()) {
        std::ranges::transform(value, std::back_inserter(parts[*layer]), layers_in);
      }
      value = {{{*layer, 0}}};
    } else if (step.kind == Step::Kind::kResample && step.window) {
      std::set<std::size_t>& pooled = poolings[values.size()];
      for (const FedPart& part : value) {
        pooled.merge(layers_in(part));
      }
    }
    values.push_back(std::move(value));
  }
}

}  // namespace tensorkeep::port
