#include "tools/port/settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/text.h"
#include "tools/port/layer_graph.h"

namespace tensorkeep::port {
namespace {

using Padding = std::vector<Margins>;

std::string python_tuple(const Shape& numbers) {
  return fmt::format("({}{})", fmt::join(numbers, ", "), numbers.size() == 1 ? "," : "");
}

bool is_symmetric(const Padding& padding) {
  return std::ranges::all_of(padding, [](const Margins& one) { return one.first == one.second && one.first >= 0; });
}

Shape margins_before(const Padding& padding) {
  Shape before;
  std::ranges::transform(padding, std::back_inserter(before), &Margins::first);
  return before;
}

std::string padding_text(const Padding& padding) {
  return is_symmetric(padding) ? python_tuple(margins_before(padding))
                               : fmt::format("({}{})", fmt::join(padding, ", "), padding.size() == 1 ? "," : "");
}

/// `a` plus `factor` times `b`.
Padding padding_sum(Padding a, const Padding& b, std::int64_t factor) {
  for (std::size_t axis = 0; axis < a.size(); ++axis) {
    a[axis] = {a[axis].first + factor * b[axis].first, a[axis].second + factor * b[axis].second};
  }
  return a;
}

/// The argument of `torch.nn.functional.pad`, which starts from the last axis.
std::string pad_argument(const Padding& padding, std::int64_t factor) {
  Shape amounts;
  for (auto axis = padding.rbegin(); axis != padding.rend(); ++axis) {
    amounts.insert(amounts.end(), {factor * axis->first, factor * axis->second});
  }
  return python_tuple(amounts);
}

/// A convolution or a pooling, with the steps next to it that pad or crop.
struct Slider {
  Slider(const Model& model, const std::vector<std::vector<std::size_t>>& consumers, std::size_t index,
         std::size_t axes)
      : step(model.steps[index]),
        window(step.window.value_or(Window{Shape(axes, 1), Shape(axes, 1), Shape(axes, 1), Padding(axes)})),
        is_transposed(step.layer && model.layers[*step.layer].is_transposed),
        added(axes),
        cropped(axes) {
    for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
      window.dilation[axis] = window.size[axis] == 1 ? 1 : window.dilation[axis];
    }
    if (!step.window || window.size.size() != axes || step.inputs.empty()) {
      return;
    }
    const Step* before = &model.steps[step.inputs[0]];
    for (; !is_transposed && before->margins.size() == step.shape.size(); before = &model.steps[before->inputs[0]]) {
      added = padding_sum(added, spatial_part(before->margins), 1);
    }
    follows_unknown = before->kind == Step::Kind::kUnknown || before->operation.ends_with("Crop");
    is_resized = follows_unknown && before->shape != model.steps[before->inputs[0]].shape;
    lengths = before->shape.size() == step.shape.size() ? spatial_part(before->shape) : Shape();
    while ((is_transposed || window.stride == Shape(axes, 1)) && consumers[index].size() == 1) {
      const Step& after = model.steps[index = consumers[index][0]];
      if (after.margins.size() == step.shape.size()) {
        cropped = padding_sum(cropped, spatial_part(after.margins), is_transposed ? -1 : 1);
      } else if (after.kind != Step::Kind::kElementwise || after.inputs.size() > 1) {
        break;
      }
    }
  }

  template <typename T>
  std::vector<T> spatial_part(const std::vector<T>& by_axis) const {
    const auto first = by_axis.begin() + first_spatial_axis(step, by_axis.size());
    return {first, first + window.size.size()};
  }

  Padding padding(bool with_crops) const {
    return padding_sum(padding_sum(window.padding, added, 1), cropped, with_crops ? 1 : 0);
  }

  /// The lengths of the input with `margins` around it.
  Shape lengths_with(const Padding& margins) const {
    Shape padded = lengths;
    for (std::size_t axis = 0; axis < padded.size(); ++axis) {
      padded[axis] += margins[axis].first + margins[axis].second;
    }
    return padded;
  }

  /// Padding at the end that no window reaches makes no difference.
  bool acts_alike(const Padding& a, const Padding& b) const {
    for (std::size_t axis = 0; axis < a.size(); ++axis) {
      const auto outputs = [&](const Margins& margins) {
        return is_transposed || lengths.empty() ? margins.second
                                                : (lengths[axis] + margins.first + margins.second -
                                                   (window.size[axis] - 1) * window.dilation[axis] - 1) /
                                                      window.stride[axis];
      };
      if (a[axis].first != b[axis].first || outputs(a[axis]) != outputs(b[axis])) {
        return false;
      }
    }
    return true;
  }

  const Step& step;
  Window window;
  bool is_transposed;
  Padding added;
  /// In the sense of the window's own padding.
  Padding cropped;
  /// Of the input before any padding; none if unknown.
  Shape lengths;
  /// Whether the step before may pad or crop by margins that are not known, as a Lambda may.
  bool follows_unknown = false;
  /// Whether that step is seen to change the size.
  bool is_resized = false;
};

/// The line that gives the module's own layer `wanted`.
std::string padding_mend(const Slider& stored, const Slider& live, const Padding& wanted) {
  const std::string& layer = live.step.owner;
  const std::string zeros = python_tuple(Shape(wanted.size(), 0));
  if (live.is_transposed) {
    Shape extra;
    bool fits = true;
    for (std::size_t axis = 0; axis < wanted.size(); ++axis) {
      extra.push_back(wanted[axis].first - wanted[axis].second);
      fits = fits && wanted[axis].first >= 0 && extra[axis] >= 0 && extra[axis] < stored.window.stride[axis];
    }
    return fits ? fmt::format("{0}.padding = {1}; {0}.output_padding = {2}", layer,
                              python_tuple(margins_before(wanted)), python_tuple(extra))
                : fmt::format(
                      "{0}.padding = {0}.output_padding = {1}; {0}.register_forward_hook(lambda _, x, y: "
                      "torch.nn.functional.pad(y, {2}))",
                      layer, zeros, pad_argument(wanted, -1));
  }
  const bool pads_itself = stored.window.padding != Padding(wanted.size());
  const bool averages = !live.step.layer && live.step.operation.find("max") == std::string::npos;
  if (is_symmetric(wanted)) {
    return fmt::format("{}.padding = {}", layer, python_tuple(margins_before(wanted)));
  }
  // Keras' pooling leaves its own padding out, which no padding of the input does for an average.
  return averages && pads_itself
             ? ""
             : fmt::format(
                   "{0}.padding = {1}; {0}.register_forward_pre_hook(lambda _, x: torch.nn.functional.pad(x[0], "
                   "{2}{3}))",
                   layer, zeros, pad_argument(wanted, 1), !live.step.layer && pads_itself ? ", value=-torch.inf" : "");
}

class SettingsComparison {
 public:
  SettingsComparison(const Model& source, const Model& module, Findings& findings)
      : source_(source),
        module_(module),
        stored_consumers_(consumers_of(source)),
        live_consumers_(consumers_of(module)),
        findings_(findings) {}

  void compare_layers(const Layer& stored, const Layer& live, const Step& call) {
    for (const auto& [setting, value] : stored.settings) {
      if (const auto other = live.settings.find(setting); other != live.settings.end() && other->second != value) {
        const bool is_attribute = setting == "eps" || setting == "num_groups" || setting == "num_heads";
        findings_.differences.push_back(
            {stored.name, live.name, setting == "eps" ? "epsilon" : setting, value, other->second,
             is_attribute && !call.owner.empty() ? fmt::format("{}.{} = {}", call.owner, setting, value) : ""});
      }
    }
  }

  void compare_windows(const std::string& name, const std::string& module_name, std::size_t stored_step,
                       std::size_t live_step) {
    const auto axes_of = [](const Step& step) { return step.window ? step.window->size.size() : 0; };
    const std::size_t axes = std::max(axes_of(source_.steps[stored_step]), axes_of(module_.steps[live_step]));
    const Slider stored(source_, stored_consumers_, stored_step, axes);
    Slider live(module_, live_consumers_, live_step, axes);
    if (stored.window.size.size() != live.window.size.size()) {
      return;
    }
    const bool is_unpadded = stored.padding(false) == Padding(axes);
    // What the module pads or crops before the layer is then taken for its version of the unknown step.
    if (stored.is_resized || (stored.follows_unknown && is_unpadded)) {
      live.lengths = live.lengths_with(std::exchange(live.added, Padding(axes)));
    }
    const bool is_padded_unseen =
        stored.is_resized && is_unpadded && stored.lengths == live.lengths_with(live.window.padding);
    const bool can_mend = !live.step.owner.empty() && live.step.window;
    for (const auto& [setting, member] : {std::pair("kernel_size", &Window::size), std::pair("stride", &Window::stride),
                                          std::pair("dilation", &Window::dilation)}) {
      if (const std::string value = python_tuple(stored.window.*member); stored.window.*member != live.window.*member) {
        findings_.differences.push_back({name, module_name, setting, value, python_tuple(live.window.*member),
                                         can_mend ? fmt::format("{}.{} = {}", live.step.owner, setting, value) : ""});
      }
    }
    // With another stride the module's padding is judged as it will act once that is mended.
    const Slider& judge = stored.window.stride == live.window.stride ? live : stored;
    if (!is_padded_unseen && !judge.acts_alike(stored.padding(false), live.padding(false)) &&
        !judge.acts_alike(stored.padding(true), live.padding(true))) {
      const Padding wanted = padding_sum(stored.padding(false), live.added, -1);
      findings_.differences.push_back({name, module_name, "padding", padding_text(stored.padding(false)),
                                       padding_text(live.padding(false)),
                                       can_mend ? padding_mend(stored, live, wanted) : ""});
    }
    // Zeros that another layer has added count in an average.
    const bool counts = stored.window.padding == Padding(axes);
    if (live.step.operation.starts_with("avg") && stored.padding(false) != live.added &&
        counts != live.window.counts_padding) {
      const std::string value = counts ? "True" : "False";
      findings_.differences.push_back({name, module_name, "count_include_pad", value, counts ? "False" : "True",
                                       can_mend ? live.step.owner + ".count_include_pad = " + value : ""});
    }
  }

  /// Keras has the batch first, and by default PyTorch has the sequence first. `stored` is null with no config.
  void check_sequence_axis(const Step* stored, const Step& call, const std::string& module_name) {
    const auto input = std::ranges::find(module_.steps, Step::Kind::kInput, &Step::kind);
    if (!call.sequence_axis || call.shape.size() != 3 || input == module_.steps.end() || input->shape.empty()) {
      return;
    }
    const std::int64_t length = call.shape[*call.sequence_axis];
    const Shape* given =
        stored != nullptr && !stored->inputs.empty() ? &source_.steps[stored->inputs[0]].shape : nullptr;
    const bool agrees = given != nullptr && given->size() == 3 && (*given)[1] == length;
    if (length == input->shape[0] && call.shape[0] != call.shape[1] && !agrees) {
      findings_.assumptions.push_back(
          fmt::format("{} seems to run along the example's first axis, which in Keras is the batch; unless the module "
                      "takes its sequences time first, check batch_first",
                      quote(module_name)));
    }
  }

  /// A pooling is known by the layers that feed it, if they feed no other of its kind.
  void compare_poolings(const Matching& matching) {
    std::map<std::pair<std::set<std::size_t>, bool>, std::array<std::vector<std::size_t>, 2>> found;
    for (const auto& [step, feeders] : LayerGraph(source_).poolings) {
      std::set<std::size_t> partners;
      for (const std::size_t layer : feeders) {
        partners.insert(matching.partner[layer].value_or(SIZE_MAX));
      }
      found[{partners, source_.steps[step].operation.starts_with("Max")}][0].push_back(step);
    }
    for (const auto& [step, feeders] : LayerGraph(module_).poolings) {
      found[{feeders, module_.steps[step].operation.starts_with("max")}][1].push_back(step);
    }
    for (const auto& [place, steps] : found) {
      if (steps[0].size() == 1 && steps[1].size() == 1) {
        const Step& live = module_.steps[steps[1][0]];
        compare_windows(source_.steps[steps[0][0]].name, live.name.empty() ? live.operation : live.name, steps[0][0],
                        steps[1][0]);
      }
    }
  }

 private:
  const Model& source_;
  const Model& module_;
  const std::vector<std::vector<std::size_t>> stored_consumers_;
  const std::vector<std::vector<std::size_t>> live_consumers_;
  Findings& findings_;
};

}  // namespace

void compare_settings(const Model& source, const Model& module, const Matching& matching, Findings& findings) {
  SettingsComparison comparison(source, module, findings);
  const std::vector<std::vector<std::size_t>> stored_calls = calls_of(source);
  const std::vector<std::vector<std::size_t>> live_calls = calls_of(module);
  for (std::size_t index = 0; index < source.layers.size(); ++index) {
    const std::optional<std::size_t> partner = matching.partner[index];
    if (!partner || live_calls[*partner].empty()) {
      continue;
    }
    const Layer& stored = source.layers[index];
    const Layer& live = module.layers[*partner];
    comparison.compare_layers(stored, live, module.steps[live_calls[*partner][0]]);
    comparison.check_sequence_axis(stored_calls[index].empty() ? nullptr : &source.steps[stored_calls[index][0]],
                                   module.steps[live_calls[*partner][0]], live.name);
    if (!stored_calls[index].empty()) {
      comparison.compare_windows(stored.name, live.name, stored_calls[index][0], live_calls[*partner][0]);
    }
  }
  comparison.compare_poolings(matching);
}

}  // namespace tensorkeep::port
