#include "tools/port/keras_steps.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/static_regex.h"
#include "platform/fork.h"
#include "tensorkeep/error.h"
#include "tools/port/keras_json.h"

namespace tensorkeep::port {
namespace {

/// A step that keeps every axis of its first input, which has at least `rank` of them.
Step step_on_axes(Step::Kind kind, const KerasCall& call, std::size_t rank = 0) {
  Step step{kind, {}, call.shapes[0], call.class_name};
  step.shape.resize(std::max(rank, step.shape.size()), kOpenSize);
  for (std::size_t axis = 0; axis < step.shape.size(); ++axis) {
    step.axes.emplace_back(Step::AxisSource{0, axis});
  }
  return step;
}

/// Likewise for a layer over `count` spatial axes.
Step step_on_image(Step::Kind kind, const KerasCall& call, std::size_t count) {
  Step step = step_on_axes(kind, call, count + 2);
  step.axis = setting_of(call.config, "data_format") == "channels_first" ? -1 - static_cast<std::int64_t>(count) : -1;
  step.window = Window{Shape(count, 1), Shape(count, 1), Shape(count, 1), std::vector<Margins>(count)};
  return step;
}

Shape positive_numbers(const nlohmann::json& setting, std::size_t count) {
  Shape numbers = numbers_of(setting, count, 1);
  if (std::ranges::any_of(numbers, [](std::int64_t number) { return number < 1; })) {
    throw CorruptError(fmt::format("{} is no size, stride or dilation", setting.dump()));
  }
  return numbers;
}

/// What TensorFlow cuts from the full result of a transposed convolution.
Margins transposed_margins(bool is_same, std::int64_t reach, std::int64_t stride, std::int64_t output_padding) {
  const std::int64_t total = output_padding >= 0 ? (is_same ? reach / 2 * 2 : 0) - output_padding
                             : is_same           ? reach - stride
                                                 : std::min<std::int64_t>(reach - stride, 0);
  const std::int64_t before = is_same ? std::max<std::int64_t>(total, 0) / 2 : 0;
  return {before, total - before};
}

/// Sets the window's stride, dilation and padding from the config, and the spatial sizes of the result.
void slide_window(Step& step, const nlohmann::json& config, const Shape& size, bool is_transposed) {
  const nlohmann::json& strides = setting_of(config, "strides");
  const nlohmann::json& padding = setting_of(config, "padding");
  const Shape output_padding = numbers_of(setting_of(config, "output_padding"), size.size(), -1);
  Window window{size, strides.is_null() && config.contains("pool_size") ? size : positive_numbers(strides, size.size()),
                positive_numbers(setting_of(config, "dilation_rate"), size.size())};
  for (std::size_t axis = 0; axis < size.size(); ++axis) {
    std::int64_t& length = step.shape[first_spatial_axis(step, step.shape.size()) + axis];
    const std::int64_t stride = window.stride[axis];
    const std::int64_t reach = (size[axis] - 1) * window.dilation[axis] + 1;
    const std::int64_t same = std::max<std::int64_t>((length - 1) / stride * stride + reach - length, 0);
    const auto [before, after] = window.padding.emplace_back(
        is_transposed         ? transposed_margins(padding == "same", reach, stride, output_padding[axis])
        : padding == "same"   ? Margins{same / 2, same - same / 2}
        : padding == "causal" ? Margins{reach - 1, 0}
                              : Margins{});
    length =
        is_transposed ? (length - 1) * stride + reach - before - after : (length + before + after - reach) / stride + 1;
  }
  step.window = std::move(window);
}

Step margin_step(const KerasCall& call, std::size_t count, bool crops) {
  Step step = step_on_image(Step::Kind::kAxes, call, count);
  const nlohmann::json& amounts = setting_of(call.config, crops ? "cropping" : "padding");
  step.margins.resize(step.shape.size());
  for (std::size_t index = 0; index < count; ++index) {
    const Shape pair = numbers_of(count > 1 && amounts.is_array() ? amounts.at(index) : amounts, 2, 0);
    const std::size_t axis = first_spatial_axis(step, step.shape.size()) + index;
    step.margins[axis] = crops ? Margins{-pair[0], -pair[1]} : Margins{pair[0], pair[1]};
    step.shape[axis] += step.margins[axis].first + step.margins[axis].second;
  }
  step.window.reset();
  return step;
}

Step resampling_step(const KerasCall& call, std::size_t count, const std::string& family) {
  Step step = step_on_image(Step::Kind::kResample, call, count);
  if (family.ends_with("Pooling") && !family.starts_with("Global")) {
    slide_window(step, call.config, positive_numbers(setting_of(call.config, "pool_size"), count), false);
    return step;
  }
  const std::size_t first = first_spatial_axis(step, step.shape.size());
  const Shape factors = positive_numbers(setting_of(call.config, "size"), count);
  for (std::size_t axis = 0; axis < count; ++axis) {
    step.shape[first + axis] = family == "UpSampling" ? step.shape[first + axis] * factors[axis] : 1;
  }
  step.window.reset();
  if (family != "UpSampling" && setting_of(call.config, "keepdims") != true) {
    step.kind = Step::Kind::kAxes;
    step.shape.erase(step.shape.begin() + first, step.shape.begin() + first + count);
    step.axes.erase(step.axes.begin() + first, step.axes.begin() + first + count);
  }
  return step;
}

/// `inner` follows the first `kept` axes of the input, and one of its sizes may be -1.
Step reshaping_step(const KerasCall& call, std::size_t kept, const Shape& inner) {
  const Step same = step_on_axes(Step::Kind::kUnknown, call, kept);
  Step step{Step::Kind::kReshape, {}, Shape(same.shape.begin(), same.shape.begin() + kept), call.class_name};
  step.shape.insert(step.shape.end(), inner.begin(), inner.end());
  if (const auto open = std::ranges::find(step.shape, -1); open != step.shape.end()) {
    *open = 1;
    *open = element_count(same.shape) / std::max<std::int64_t>(element_count(step.shape), 1);
  }
  return step;
}

/// `order` gives the axes after the first `kept`, counted from `first_number`.
Step permuting_step(const KerasCall& call, std::size_t kept, const Shape& order, std::int64_t first_number) {
  const Step same = step_on_axes(Step::Kind::kAxes, call, kept + order.size());
  Step step = same;
  for (std::size_t index = 0; index < order.size(); ++index) {
    const std::optional<std::size_t> axis = resolve_axis(order[index] - first_number, order.size());
    if (!axis) {
      throw CorruptError(fmt::format("{} is not one of its axes", order[index]));
    }
    step.shape[kept + index] = same.shape[kept + *axis];
    step.axes[kept + index] = same.axes[kept + *axis];
  }
  return step;
}

/// Whether a setting is a number or a list of them, and not a tensor.
bool has_only_numbers(const nlohmann::json& setting) {
  return !setting.empty() && std::ranges::all_of(setting, &nlohmann::json::is_number_integer);
}

/// For a reduction, a squeeze or an expansion. Nothing if its axes are not known.
std::optional<Step> axis_step(const KerasCall& call) {
  const nlohmann::json& setting = setting_of(call.config, "axis");
  if (!has_only_numbers(setting)) {
    return std::nullopt;
  }
  Step step = step_on_axes(Step::Kind::kAxes, call);
  const bool expands = call.class_name == "ExpandDims";
  std::set<std::size_t> axes;
  for (const std::int64_t number : numbers_of(setting, setting.size(), 0)) {
    const std::optional<std::size_t> axis = resolve_axis(number, step.shape.size() + (expands ? setting.size() : 0));
    if (!axis || !axes.insert(*axis).second) {
      return std::nullopt;
    }
  }
  std::size_t removed = 0;
  for (const std::size_t axis : axes) {
    if (expands) {
      step.kind = Step::Kind::kReshape;
      step.shape.insert(step.shape.begin() + axis, 1);
    } else if (setting_of(call.config, "keepdims") == true) {
      step.shape[axis] = 1;
    } else {
      step.shape.erase(step.shape.begin() + (axis - removed));
      step.axes.erase(step.axes.begin() + (axis - removed++));
    }
  }
  return step;
}

/// For a layer that gives an image of a fixed size.
Step resizing_step(const KerasCall& call) {
  Step step = step_on_image(Step::Kind::kResample, call, 2);
  step.window.reset();
  const std::size_t first = step.shape.size() - (step.axis == -1 ? 3 : 2);
  step.shape[first] = positive_numbers(setting_of(call.config, "height"), 1)[0];
  step.shape[first + 1] = positive_numbers(setting_of(call.config, "width"), 1)[0];
  return step;
}

/// Whether the equation of an EinsumDense is like "abc,cd->abd", and any bias is on the last axis.
bool is_dense_equation(const nlohmann::json& config) {
  static constinit StaticRegex form(R"((.*)(\w),(\w)(\w)->(.*))");
  std::array<std::string, 5> parts;
  auto& [outer, given, taken, made, result] = parts;
  const nlohmann::json& bias = setting_of(config, "bias_axes");
  return RE2::FullMatch(config.value("equation", ""), *form, &outer, &given, &taken, &made, &result) &&
         given == taken && result == outer + made && outer.find(made) == std::string::npos &&
         (bias.is_null() || bias == made);
}

Step concatenating_step(const KerasCall& call) {
  Step step{Step::Kind::kConcatenate, {}, call.shapes[0], call.class_name};
  step.axis = numbers_of(setting_of(call.config, "axis"), 1, -1)[0];
  step.is_ordered = true;
  const std::optional<std::size_t> axis = resolve_axis(step.axis, step.shape.size());
  for (std::size_t input = 1; axis && input < call.shapes.size(); ++input) {
    step.shape[*axis] += call.shapes[input].size() == step.shape.size() ? call.shapes[input][*axis] : 0;
  }
  return step;
}

Step elementwise_step(const KerasCall& call, std::string operation, bool is_ordered) {
  Step step{Step::Kind::kElementwise, {}, {}, std::move(operation)};
  step.is_ordered = is_ordered;
  for (const Shape& shape : call.shapes) {
    step.shape.insert(step.shape.begin(), shape.size() - std::min(shape.size(), step.shape.size()), 1);
    std::transform(shape.rbegin(), shape.rend(), step.shape.rbegin(), step.shape.rbegin(), std::ranges::max);
  }
  return step;
}

std::string text_setting(const nlohmann::json& config, const std::string& name, const std::string& fallback) {
  const nlohmann::json& value = setting_of(config, name);
  return value.is_null() ? fallback : value.is_string() ? value.get<std::string>() : value.dump();
}

Step convolution_step(const KerasCall& call, Layer& layer) {
  const Shape& kernel = layer.weights.at("kernel").shape;
  const std::size_t count = kernel.size() - 2;
  const bool is_separable = call.class_name.starts_with("Separable");
  layer.is_transposed = call.class_name.ends_with("Transpose");
  layer.is_depthwise |= call.class_name.starts_with("Depthwise");
  Step step = step_on_image(Step::Kind::kLayer, call, count);
  if (!is_separable || layer.is_depthwise) {
    slide_window(step, call.config, Shape(kernel.begin(), kernel.end() - 2), layer.is_transposed);
  }
  step.shape.end()[step.axis] = layer.is_depthwise    ? kernel[count] * kernel.back()
                                : layer.is_transposed ? kernel[count]
                                                      : kernel.back();
  return step;
}

Step normalising_step(const KerasCall& call, Layer& layer) {
  Step step = step_on_axes(Step::Kind::kLayer, call, 2);
  const nlohmann::json& axes = setting_of(call.config, "axis");
  step.axis_count = axes.is_array() && !axes.empty() ? axes.size() : 1;
  step.axis = numbers_of(axes, step.axis_count, -1)[0];
  layer.settings["eps"] = fmt::format("{:.6g}", call.config.value("epsilon", 1e-3));
  if (layer.kind == LayerKind::kNorm) {
    const bool is_rms = call.class_name.starts_with("RMS");
    const bool is_layer = call.class_name.starts_with("Layer");
    layer.settings["normalization"] = is_rms ? "rms" : is_layer ? "layer" : "group";
    if (!is_rms && !is_layer) {
      const std::int64_t groups = numbers_of(setting_of(call.config, "groups"), 1, -1)[0];
      layer.settings["num_groups"] =
          std::to_string(groups < 0 ? element_count(layer.weights.begin()->second.shape) : groups);
    }
  }
  return step;
}

/// The config is that of the layer or the cell that has the activations.
Step recurrent_step(const KerasCall& call, Layer& layer) {
  Step step = step_on_axes(Step::Kind::kLayer, call, 3);
  const Shape& recurrent = layer.weights.at("recurrent_kernel").shape;
  step.shape.back() = recurrent[0] * (layer.weight("backward/kernel") != nullptr ? 2 : 1);
  layer.settings["activation"] = text_setting(call.config, "activation", "tanh");
  layer.settings["recurrent_activation"] = text_setting(call.config, "recurrent_activation", "sigmoid");
  if (recurrent[1] == 3 * recurrent[0] && setting_of(call.config, "reset_after") != true) {
    layer.obstacle = kResetBefore;
  }
  return step;
}

}  // namespace

std::optional<nlohmann::json> as_plain_layer(const nlohmann::json& entry, const nlohmann::json& keywords) {
  // By function: the class, the argument that has to be constant, and the setting that it becomes.
  const auto& functions = process_wide([] {
    return std::map<std::string, std::array<const char*, 3>>{
        {"reshape", {"Reshape", "shape", "newshape"}}, {"transpose", {"Transpose", "perm", "axes"}},
        {"concat", {"Concatenate", "axis", "axis"}},   {"expand_dims", {"ExpandDims", "axis", "axis"}},
        {"squeeze", {"Squeeze", "axis", "axis"}},      {"reduce_mean", {"Mean", "axis", "axis"}},
        {"reduce_max", {"Max", "axis", "axis"}},       {"reduce_sum", {"Sum", "axis", "axis"}}};
  });
  const nlohmann::json& config = entry.at("config");
  if (entry.at("class_name") == "EinsumDense" && is_dense_equation(config)) {
    return nlohmann::json{{"class_name", "Dense"}, {"config", config}};
  }
  const std::string function = entry["class_name"] == "TFOpLambda" ? text_setting(config, "function", "") : "";
  const auto known = functions.find(function.substr(function.rfind('.') + 1));
  if (known == functions.end() || !has_only_numbers(setting_of(keywords, known->second[1]))) {
    return std::nullopt;
  }
  const auto& [class_name, argument, setting] = known->second;
  nlohmann::json plain = {{"class_name", class_name}, {"config", keywords}};
  plain["config"][setting] = keywords[argument];
  return plain;
}

Step weightless_step(const KerasCall& call) {
  static constinit StaticRegex on_axes("Mean|Sum|Max|Min|Amax|Amin|Squeeze|ExpandDims");
  static constinit StaticRegex spatial("((?:Global)?(?:Max|Average)Pooling|UpSampling|ZeroPadding|Cropping)([123])D");
  static constinit StaticRegex commutative(
      "Add|Multiply|Average|Maximum|Minimum|(?:__operators__|math)\\.(?:add|multiply)");
  static constinit StaticRegex elementwise(
      "(?i)activation|.*relu.?|elu|selu|gelu|silu|swish|(?:hard|log)?(?:sigmoid|softmax|silu)|softplus|tanh|.*dropout.*"
      "|"
      "gaussiannoise|rescaling|masking|identity|cast|random(?:flip|rotation|zoom|translation|contrast|brightness)|"
      "activityregularization|.*normalization|subtract|(?:true)?divide|negative|exp|square|sqrt|abs(?:olute)?|clip|"
      "pow(?:er)?|log|sin|cos|stop_?gradient|"
      "math\\.(?:subtract|truediv)");
  const std::string& name = call.class_name;
  const auto list = [&](const char* setting) {
    return numbers_of(call.config[setting], call.config[setting].size(), -1);
  };
  std::string family;
  std::size_t count = 0;
  if (RE2::FullMatch(name, *spatial, &family, &count)) {
    return family == "ZeroPadding" || family == "Cropping" ? margin_step(call, count, family == "Cropping")
                                                           : resampling_step(call, count, family);
  }
  if (name == "Flatten") {
    return reshaping_step(call, call.outer_axes, {-1});
  }
  if (name == "Reshape" && (call.config.contains("target_shape") || call.config.contains("newshape"))) {
    return call.config.contains("newshape") ? reshaping_step(call, 0, list("newshape"))
                                            : reshaping_step(call, call.outer_axes, list("target_shape"));
  }
  if (name == "Permute" && call.config.contains("dims")) {
    return permuting_step(call, call.outer_axes, list("dims"), 1);
  }
  if (name == "Transpose" && setting_of(call.config, "axes").is_array()) {
    return permuting_step(call, 0, list("axes"), 0);
  }
  if (name == "RepeatVector") {
    Step step = step_on_axes(Step::Kind::kAxes, call, 2);
    step.shape.insert(step.shape.end() - 1, positive_numbers(setting_of(call.config, "n"), 1)[0]);
    step.axes.insert(step.axes.end() - 1, std::nullopt);
    return step;
  }
  if (name == "Concatenate") {
    return concatenating_step(call);
  }
  if (name == "Resizing" || name == "CenterCrop" || name == "RandomCrop") {
    return resizing_step(call);
  }
  if (std::optional<Step> step = RE2::FullMatch(name, *on_axes) ? axis_step(call) : std::nullopt) {
    return *step;
  }
  const std::string function = name == "TFOpLambda" ? text_setting(call.config, "function", name) : name;
  const std::string plain = function.substr(function.rfind('.') + 1);
  const bool is_commutative = RE2::FullMatch(function, *commutative);
  if (is_commutative || RE2::FullMatch(function, *elementwise) || RE2::FullMatch(plain, *elementwise)) {
    const bool is_relu6 = name == "ReLU" && setting_of(call.config, "max_value") == 6;
    return elementwise_step(call, is_relu6 ? "relu6" : text_setting(call.config, "activation", plain), !is_commutative);
  }
  Step step{Step::Kind::kUnknown, {}, call.shapes[0], plain};
  step.is_ordered = true;
  return step;
}

bool is_class_of(const std::string& class_name, LayerKind kind) {
  // In the order of the kinds.
  static constinit std::array<StaticRegex, 8> classes = {
      StaticRegex("Dense|MultiHeadAttention"),
      StaticRegex("(?:Depthwise|Separable)?Conv[123]D(?:Transpose)?"),
      StaticRegex("Embedding"),
      StaticRegex("(?:Sync)?BatchNormalization(?:V[12])?"),
      StaticRegex("(?:Layer|Group|Instance|RMS)Normalization"),
      StaticRegex("PReLU"),
      StaticRegex("(?:SimpleRNN|LSTM|GRU)(?:Cell)?"),
      StaticRegex("MultiHeadAttention")};
  return kind != LayerKind::kTensor && RE2::FullMatch(class_name, *classes.at(static_cast<std::size_t>(kind)));
}

Step layer_step(const KerasCall& call, Layer& layer) {
  Step step = step_on_axes(Step::Kind::kLayer, call, 1);
  switch (layer.kind) {
    case LayerKind::kConvolution:
      return convolution_step(call, layer);
    case LayerKind::kBatchNorm:
    case LayerKind::kNorm:
      return normalising_step(call, layer);
    case LayerKind::kRecurrent:
      return recurrent_step(call, layer);
    case LayerKind::kDense: {
      const Shape& kernel = layer.weights.at("kernel").shape;
      step.shape.back() = layer.joins_heads ? kernel.back() : element_count(kernel) / kernel[0];
      return step;
    }
    case LayerKind::kEmbedding:
      step.shape.push_back(layer.weights.at("embeddings").shape[1]);
      return step;
    case LayerKind::kAttention:
      step.shape.back() = layer.weights.at("output/kernel").shape.back();
      step.is_ordered = true;
      return step;
    case LayerKind::kPRelu: {
      // The slopes have the input's axes after the batch, with a size of 1 for those that share one.
      const Shape& slopes = layer.weights.at("alpha").shape;
      step.axis = std::ranges::max_element(slopes) - slopes.end();
      return step;
    }
    case LayerKind::kTensor:
      break;
  }
  return step;
}

}  // namespace tensorkeep::port
