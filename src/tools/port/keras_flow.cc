#include "tools/port/keras_flow.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <deque>
#include <limits>
#include <numeric>

#include "core/errors.h"
#include "core/text.h"
#include "tools/port/keras_json.h"
#include "tools/port/keras_placement.h"
#include "tools/port/keras_steps.h"

namespace tensorkeep::port {
namespace {

constexpr std::size_t kMostKerasSteps = 1'000'000;
constexpr std::size_t kMostValueAxes = 16;

using Json = nlohmann::json;

/// The value of a step, and the keyword with which it is passed or returned.
struct Passed {
  std::size_t step;
  std::string keyword{};
};
using Values = std::vector<Passed>;

/// What is left of a config once all that does not bear on the function is gone.
Json functional_part(Json config) {
  for (auto member = config.begin(); config.is_object() && member != config.end();) {
    const std::string& key = member.key();
    if (key == "name" || key == "trainable" || key == "seed" || key == "shared_object_id" ||
        key.ends_with("initializer") || key.ends_with("regularizer") || key.ends_with("constraint")) {
      member = config.erase(member);
    } else {
      *member = functional_part(std::move(*member));
      ++member;
    }
  }
  return config;
}

/// `declared` with its open sizes from the example, in whichever layout that fits.
Shape declared_shape(const Json& declared, const Shape& example) {
  Shape shape = numbers_of(declared, declared.size(), -1);
  for (const Shape& sizes : {example, with_channels_last(example), Shape(shape.size(), kOpenSize)}) {
    bool fits = sizes.size() == shape.size();
    for (std::size_t axis = 1; fits && axis < shape.size(); ++axis) {
      fits = shape[axis] < 0 || shape[axis] == sizes[axis] || sizes == Shape(shape.size(), kOpenSize);
    }
    for (std::size_t axis = 0; fits && axis < shape.size(); ++axis) {
      shape[axis] = axis == 0 ? 1 : shape[axis] < 0 ? sizes[axis] : shape[axis];
    }
  }
  return shape;
}

class FlowBuilder {
 public:
  FlowBuilder(Model& model, const Json& root, const std::vector<Shape>& examples)
      : model_(model), examples_(examples), placement_(place_layers(root, model.layers)) {
    const Values outputs = call_model(root, {});
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      add({Step::Kind::kOutput, {}, shape_of(outputs[index]), label_of(outputs[index].keyword, index)},
          {outputs[index]});
    }
    for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
      std::vector<std::int64_t>& position = model.layers[layer].position;
      if (const auto call = first_calls_.find(layer); call != first_calls_.end()) {
        position.insert(position.begin(), call->second);
      } else {
        position.clear();
      }
    }
  }

 private:
  static std::string label_of(const std::string& key, std::size_t index) {
    return key.empty() ? std::to_string(index) : key;
  }

  const Shape& shape_of(const Passed& value) const { return model_.steps[value.step].shape; }

  Passed add(Step step, const Values& inputs) {
    if (model_.steps.size() == kMostKerasSteps || step.shape.size() > kMostValueAxes) {
      throw UnsupportedError(
          fmt::format("it has more than {} steps, or values of more than {} axes", kMostKerasSteps, kMostValueAxes));
    }
    for (const Passed& input : inputs) {
      step.inputs.push_back(input.step);
    }
    for (std::int64_t& size : step.shape) {
      size = std::clamp<std::int64_t>(size, 1, std::numeric_limits<std::int32_t>::max());
    }
    step.name = name_;
    step.configuration = configuration_ + step.operation;
    model_.steps.push_back(std::move(step));
    return {model_.steps.size() - 1};
  }

  /// The input number `index` of the whole model, which the first of `configs` that has a shape declares.
  Passed add_input(std::initializer_list<const Json*> configs, std::size_t index, const std::string& key) {
    const Shape example = index < examples_.size() ? examples_[index] : Shape();
    Step step{Step::Kind::kInput, {}, {}, label_of(key, index)};
    for (const Json* config : configs) {
      for (const char* setting : {"batch_shape", "batch_input_shape", "build_input_shape"}) {
        if (step.shape.empty() && setting_of(*config, setting).is_array()) {
          step.shape = declared_shape((*config)[setting], example);
        }
      }
    }
    return add(std::move(step), {});
  }

  /// With no `inputs` it is the whole model.
  Values call_model(const Json& entry, const Values& inputs) {
    const Json& layers = *sublayers_of(entry);
    if (entry.at("config").contains("output_layers")) {
      return call_functional(entry["config"], layers, inputs);
    }
    Values values = inputs.empty() ? Values{add_input({&layers.at(0).at("config"), &entry["config"]}, 0, "")} : inputs;
    for (const Json& layer : layers) {
      values = layer.at("class_name") == "InputLayer" ? values : call(layer, Json(), values);
    }
    return values;
  }

  /// The calls of the layers of one functional model, and the values of those that have been made.
  struct Calls {
    std::map<std::string, std::vector<std::optional<Values>>> made;
    /// A nested model may count the call that built it, which the config leaves out.
    std::map<std::string, std::size_t> skipped;
  };

  std::optional<Values> resolve(Calls& calls, const std::vector<TensorReference>& references) {
    Values values;
    for (const TensorReference& reference : references) {
      const auto layer = calls.made.find(reference.layer);
      if (layer == calls.made.end() || layer->second.empty()) {
        continue;
      }
      const std::size_t number = reference.call - std::min(reference.call, calls.skipped[reference.layer]);
      const std::optional<Values>& outputs = layer->second.at(number);
      if (!outputs) {
        return std::nullopt;
      }
      values.push_back({outputs->at(std::min(reference.output, outputs->size() - 1)).step, reference.keyword});
      if (reference.output >= outputs->size()) {
        values.back().step = add_further_output(values.back(), reference.output);
      }
      learn_shape(values.back(), reference.shape);
    }
    return values;
  }

  /// A layer with several outputs has a step for the first. Each other, such as a part of a split, is another function.
  std::size_t add_further_output(const Passed& first, std::size_t number) {
    const bool is_unknown = model_.steps[first.step].kind == Step::Kind::kUnknown;
    configuration_ = std::to_string(number);
    return add({is_unknown ? Step::Kind::kUnknown : Step::Kind::kElementwise, {}, shape_of(first)}, {first}).step;
  }

  /// What an unknown layer gives is told by the layers that take it.
  void learn_shape(const Passed& value, const Json& declared) {
    if (Step& step = model_.steps[value.step]; step.kind == Step::Kind::kUnknown && declared.is_array()) {
      step.shape = declared_shape(declared, step.shape);
    }
  }

  Values call_functional(const Json& config, const Json& layers, const Values& inputs) {
    struct Waiting {
      const Json* entry;
      const Json* node;
      std::size_t number;
      std::vector<TensorReference> references;
    };
    Calls calls;
    std::deque<Waiting> waiting;
    std::map<std::string, const Json*> entries;
    for (const Json& entry : layers) {
      entries[layer_name_of(entry)] = &entry;
      for (const Json& node : setting_of(entry, "inbound_nodes")) {
        auto& made = calls.made[layer_name_of(entry)];
        waiting.push_back({&entry, &node, made.size(), references_in(node)});
        made.emplace_back();
      }
    }
    const std::vector<TensorReference> outputs = references_in(config.at("output_layers"));
    const auto note_skipped_calls = [&](const std::vector<TensorReference>& references) {
      for (const TensorReference& reference : references) {
        const std::size_t count = calls.made[reference.layer].size();
        if (count > 0 && reference.call >= count) {
          calls.skipped[reference.layer] = std::max(calls.skipped[reference.layer], reference.call + 1 - count);
        }
      }
    };
    note_skipped_calls(outputs);
    std::ranges::for_each(waiting, note_skipped_calls, &Waiting::references);

    const std::vector<TensorReference> declared = references_in(config.at("input_layers"));
    for (std::size_t index = 0; index < declared.size(); ++index) {
      const TensorReference& input = declared[index];
      calls.made[input.layer] = {Values{inputs.empty()
                                            ? add_input({&entries.at(input.layer)->at("config")}, index, input.keyword)
                                            : inputs.at(index)}};
    }
    // Layers come after their inputs, except for the later calls of one that is shared.
    for (std::size_t deferred = 0; !waiting.empty(); waiting.pop_front()) {
      const Waiting& next = waiting.front();
      if (const std::optional<Values> values = resolve(calls, next.references)) {
        calls.made[layer_name_of(*next.entry)].at(next.number) = call(*next.entry, *next.node, *values);
        deferred = 0;
      } else if (++deferred > waiting.size()) {
        throw CorruptError(fmt::format("layer {} is fed by its own result", quote(layer_name_of(*next.entry))));
      } else {
        waiting.push_back(next);
      }
    }
    return resolve(calls, outputs).value_or(Values());
  }

  /// `node` has the arguments of the call, unless it is in a Sequential model.
  Values call(const Json& entry, const Json& node, Values inputs) {
    if (inputs.empty()) {
      inputs.push_back(add({Step::Kind::kFresh, {}, {1}}, {}));
    }
    if (sublayers_of(entry) != nullptr) {
      return call_model(entry, inputs);
    }
    name_ = layer_name_of(entry);
    configuration_ = functional_part(setting_of(entry, "config")).dump() + functional_part(constants_in(node)).dump();
    if (const Json& built = setting_of(setting_of(entry, "build_config"), "input_shape");
        node.is_null() && std::ranges::none_of(built, &Json::is_structured)) {
      learn_shape(inputs[0], built);
    }
    const auto placed = placement_.find(&entry);
    const std::vector<std::size_t> held = placed == placement_.end() ? std::vector<std::size_t>() : placed->second;
    for (const std::size_t layer : held) {
      first_calls_.emplace(layer, std::ssize(model_.steps));
    }
    return with_context([&] { return "layer " + quote(layer_name_of(entry)); },
                        [&] {
                          const std::optional<Json> plain = as_plain_layer(entry, keywords_in(node));
                          return call_leaf(plain ? *plain : entry, inputs, held, 1);
                        });
  }

  KerasCall call_of(const Json& entry, const Values& inputs, std::size_t outer_axes = 1) const {
    KerasCall call{entry.at("class_name"), entry.at("config"), {}, outer_axes};
    for (const Passed& input : inputs) {
      call.shapes.push_back(shape_of(input));
    }
    return call;
  }

  Passed add_layer(const Json& entry, const Values& inputs, std::size_t layer) {
    Step step = layer_step(call_of(entry, inputs), model_.layers[layer]);
    step.layer = layer;
    model_.layers[layer].uncertainty.clear();
    return add(std::move(step), inputs);
  }

  Values call_leaf(const Json& entry, Values inputs, const std::vector<std::size_t>& held, std::size_t outer_axes) {
    const std::string class_name = entry.at("class_name");
    const Json& config = entry.at("config");
    if (class_name == "TimeDistributed") {
      return call_leaf(config.at("layer"), inputs, held, outer_axes + 1);
    }
    if (!held.empty() && model_.layers[held[0]].kind == LayerKind::kRecurrent) {
      if (std::optional<Values> values = call_recurrent(entry, inputs, held)) {
        return *values;
      }
    }
    const std::size_t expected = class_name.starts_with("Separable") ? 2 : 1;
    const bool is_known = std::ranges::all_of(
        held, [&](std::size_t layer) { return is_class_of(class_name, model_.layers[layer].kind); });
    if (is_known && class_name == "MultiHeadAttention" && (held.size() == 1 || held.size() == 4)) {
      return {call_attention(entry, inputs, held)};
    }
    if (class_name == "Attention" && held.empty() && inputs.size() > 1) {
      return {attend(inputs[0], inputs.back(), inputs[1])};
    }
    if (is_known && held.size() == expected) {
      for (const std::size_t layer : held) {
        inputs = {add_layer(entry, inputs, layer)};
      }
      const Json& activation = setting_of(config, "activation");
      return activation.is_null() || activation == "linear"
                 ? inputs
                 : Values{add(weightless_step({"Activation", config, {shape_of(inputs[0])}}), inputs)};
    }
    if (class_name == "Flatten" && setting_of(config, "data_format") == "channels_first" &&
        shape_of(inputs[0]).size() > 2) {
      Shape order(shape_of(inputs[0]).size());
      std::iota(order.begin(), order.end(), 0);
      const Json moved = {{"axes", with_channels_last(order)}};
      inputs = {add(weightless_step({"Transpose", moved, {shape_of(inputs[0])}}), inputs)};
    }
    Step step = weightless_step(call_of(entry, inputs, outer_axes));
    for (const std::size_t layer : held) {
      if (class_name == "EinsumDense") {
        model_.layers[layer].obstacle =
            "is an EinsumDense with another layout than a Dense has; pair its tensors, with the steps that they need";
      }
      if (model_.layers[layer].kind == LayerKind::kTensor) {
        Step tensor{Step::Kind::kLayer, {}, model_.layers[layer].weights.at("value").shape};
        tensor.layer = layer;
        inputs.push_back(add(std::move(tensor), {}));
      }
    }
    return {add(std::move(step), inputs)};
  }

  /// Nothing if its cells are not those of Keras. Its second value stands for all of its states.
  std::optional<Values> call_recurrent(const Json& entry, const Values& inputs, const std::vector<std::size_t>& held) {
    const bool is_bidirectional = entry["class_name"] == "Bidirectional";
    const Json& layer = is_bidirectional ? entry["config"].at("layer") : entry;
    const Json& cell = layer.at("class_name") == "RNN" ? layer.at("config").at("cell") : layer;
    const Json& stack = setting_of(cell.at("config"), "cells");
    const bool has_direction_each = is_bidirectional && held.size() == 2 && stack.is_null();
    if (held.size() != (has_direction_each ? 2 : std::max<std::size_t>(stack.size(), 1))) {
      return std::nullopt;
    }
    const auto cell_of = [&](std::size_t index) -> const Json& { return stack.is_null() ? cell : stack[index]; };
    for (std::size_t index = 0; index < held.size(); ++index) {
      if (!is_class_of(cell_of(index).at("class_name"), model_.layers[held[index]].kind)) {
        return std::nullopt;
      }
    }
    Values results;
    for (std::size_t index = 0; index < held.size(); ++index) {
      const bool is_backward = model_.layers[held[index]].name.find("backward_") != std::string::npos;
      const Passed result = add_layer(cell_of(index), has_direction_each || index == 0 ? inputs : results, held[index]);
      results.resize(has_direction_each ? results.size() : 0);
      results.insert(is_backward ? results.end() : results.begin(), result);
    }
    const bool concatenates = setting_of(entry["config"], "merge_mode") == "concat";
    if (has_direction_each) {
      results = {add(
          weightless_step({concatenates ? "Concatenate" : "Add", Json(), {shape_of(results[0]), shape_of(results[1])}}),
          results)};
    }
    Shape sequence = shape_of(results[0]);
    sequence.back() /= is_bidirectional && !has_direction_each && !concatenates ? 2 : 1;
    const Passed state = add({Step::Kind::kFresh, {}, {1, sequence.back()}, "state"}, results);
    const bool returns_sequences = setting_of(layer["config"], "return_sequences") == true;
    return Values{returns_sequences ? add({Step::Kind::kFresh, {}, sequence, "sequence"}, results) : state, state};
  }

  Passed call_attention(const Json& entry, const Values& inputs, const std::vector<std::size_t>& held) {
    std::map<std::string, Passed> by_role;
    const std::array<std::string, 3> positional = {"query", "value", "key"};
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      by_role.emplace(inputs[index].keyword.empty() ? positional.at(index) : inputs[index].keyword, inputs[index]);
    }
    by_role.emplace("key", by_role.at("value"));
    if (held.size() == 1) {
      return add_layer(entry, {by_role.at("query"), by_role.at("key"), by_role.at("value")}, held[0]);
    }
    std::map<std::string, std::size_t> parts;
    for (const std::size_t layer : held) {
      parts[model_.layers[layer].other_names.at(1)] = layer;
    }
    const auto project = [&](const std::string& role) { return add_layer(entry, {by_role.at(role)}, parts.at(role)); };
    const Values projected = {project("query"), project("key"), project("value")};
    return add_layer(entry, {attend(projected[0], projected[1], projected[2])}, parts.at("output"));
  }

  Passed attend(const Passed& query, const Passed& key, const Passed& value) {
    Shape shape = shape_of(query);
    shape.resize(std::max<std::size_t>(shape.size(), 1));
    shape.back() = shape_of(value).empty() ? 1 : shape_of(value).back();
    Step product{Step::Kind::kFresh, {}, shape, "matmul"};
    product.is_ordered = true;
    const Passed scores = add(product, {query, key});
    return add(product, {add({Step::Kind::kElementwise, {}, shape, "softmax"}, {scores}), value});
  }

  Model& model_;
  const std::vector<Shape>& examples_;
  const Placement placement_;
  /// By layer, how many steps come before the first call of the layer of Keras that holds it.
  std::map<std::size_t, std::int64_t> first_calls_;
  /// Of the layer whose steps are being added.
  std::string name_;
  std::string configuration_;
};

}  // namespace

void add_keras_flow(Model& source, const Reader& reader, const std::vector<Shape>& examples, const IoOptions& io) {
  const auto place = [&] { return reader.path() + ": in the model's config"; };
  try {
    if (const std::optional<Json> root = read_keras_json(reader, io)) {
      with_context(place, [&] { const FlowBuilder builder(source, *root, examples); });
    }
  } catch (const Json::exception& error) {
    throw CorruptError(fmt::format("{}: {}", place(), error.what()));
  } catch (const std::out_of_range&) {
    throw CorruptError(place() + ": a layer refers to an input or a call that is not there");
  }
}

}  // namespace tensorkeep::port
