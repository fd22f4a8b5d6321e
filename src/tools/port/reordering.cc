#include "tools/port/reordering.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "tools/port/feature_order.h"

namespace tensorkeep::port {
namespace {

/// Whether a convolution or a pooling takes the second axis of the value of `start` for its channels.
bool is_read_channels_first(const Model& model, const std::vector<std::vector<std::size_t>>& consumers,
                            std::size_t start) {
  std::vector<bool> is_seen(model.steps.size());
  for (std::vector<std::size_t> open = {start}; !open.empty();) {
    const std::size_t value = open.back();
    open.pop_back();
    for (const std::size_t index : consumers[value]) {
      const Step& step = model.steps[index];
      if (step.window && step.axis != -1) {
        return true;
      }
      if ((step.kind == Step::Kind::kElementwise || !step.margins.empty()) && !is_seen[index]) {
        is_seen[index] = true;
        open.push_back(index);
      }
    }
  }
  return false;
}

/// Whether an input or an output of the module is the source's with the channels moved to the front.
bool is_moved_to_front(const Step& end, const Model& source) {
  const auto without_batch = [](const Shape& shape) {
    return Shape(shape.begin() + (shape.empty() ? 0 : 1), shape.end());
  };
  bool is_moved = false;
  for (const Step& step : source.steps) {
    if (step.kind == end.kind && without_batch(step.shape) == without_batch(end.shape)) {
      return false;
    }
    is_moved |= step.kind == end.kind && without_batch(step.shape) == without_batch(with_channels_last(end.shape));
  }
  // With no config to ask, an input that has the few channels of an image there is taken for one.
  constexpr std::int64_t kMostColours = 4;
  return is_moved || (source.steps.empty() && end.kind == Step::Kind::kInput && end.shape.size() > 3 &&
                      end.shape[1] <= kMostColours && end.shape.back() > kMostColours);
}

std::vector<FeatureOrders> orders_in(const Model& model, const Model& source) {
  const std::vector<std::vector<std::size_t>> consumers = consumers_of(model);
  std::vector<bool> has_channels_first(model.steps.size());
  for (std::size_t index = 0; index < model.steps.size(); ++index) {
    const Step& step = model.steps[index];
    if (step.shape.size() > 2 && (step.kind == Step::Kind::kInput || step.kind == Step::Kind::kOutput)) {
      has_channels_first[index] =
          is_read_channels_first(model, consumers, index) || (&model != &source && is_moved_to_front(step, source));
    }
  }
  return trace_feature_orders(model, has_channels_first, &model == &source);
}

/// Nothing if the two differ in length.
std::optional<Permutation> permutation_between(const FeatureOrder& stored, const FeatureOrder& live) {
  const std::size_t size = std::max(stored.places.size(), live.places.size());
  if (stored.places == live.places) {
    return Permutation();
  }
  if (!stored.places.empty() && !live.places.empty() && stored.places.size() != live.places.size()) {
    return std::nullopt;
  }
  Permutation stored_at(size);
  Permutation permutation(size);
  for (std::size_t feature = 0; feature < size; ++feature) {
    stored_at[stored.places.empty() ? feature : stored.places[feature]] = static_cast<std::int64_t>(feature);
  }
  for (std::size_t feature = 0; feature < size; ++feature) {
    permutation[feature] = stored_at[live.places.empty() ? feature : live.places[feature]];
  }
  return permutation;
}

/// One end of one pair of layers.
struct OrderQuestion {
  const std::string& layer;
  const std::string& module_layer;
  /// "input" or "output".
  std::string_view end;
  bool is_by_hand;
  /// Whether the config has the layer.
  bool is_in_config;
};

Permutation answer_order(const OrderQuestion& question, const std::optional<FeatureOrder>& in_source,
                         const std::optional<FeatureOrder>& in_module, Findings& findings) {
  const auto usable = [](const std::optional<FeatureOrder>& order) {
    return order && !order->is_lost ? *order : FeatureOrder();
  };
  const FeatureOrder stored = usable(in_source);
  const FeatureOrder live = usable(in_module);
  const std::optional<Permutation> permutation = permutation_between(stored, live);
  const bool moves = !permutation || !permutation->empty();
  const bool is_unclear_in_module = in_module && (in_module->is_lost || in_module->is_assumed);
  const bool is_unclear_in_source =
      (in_source && in_source->is_lost) || (moves && (stored.is_assumed || (question.is_in_config && !in_source)));
  const bool are_unlike =
      moves && in_source && !is_unclear_in_source && !is_unclear_in_module && in_module && stored.parts != live.parts;
  if (!permutation || are_unlike) {
    findings.doubts.push_back({question.layer,
                               fmt::format("has the features of its {} flattened or joined in another way than {} has",
                                           question.end, quote(question.module_layer)),
                               {question.module_layer}});
    return {};
  }
  if ((is_unclear_in_module || is_unclear_in_source) && !question.is_by_hand) {
    findings.doubts.push_back(
        {question.layer,
         fmt::format("may have the features of its {} in another order than {}, since the {} rearranges them in a way "
                     "that is not known",
                     question.end, quote(question.module_layer), is_unclear_in_module ? "module" : "source"),
         {question.module_layer}});
  } else if (is_unclear_in_module) {
    findings.assumptions.push_back(
        fmt::format("The features of the {} of {} were {}, but the module rearranges them in a way that is not known, "
                    "so that may be wrong.",
                    question.end, quote(question.layer), moves ? "reordered" : "left in their order"));
  } else if (is_unclear_in_source || (moves && !question.is_in_config)) {
    findings.assumptions.push_back(
        fmt::format("The features of the {} of {} were {}, which is right if the source has its channels last there.",
                    question.end, quote(question.layer), moves ? "reordered" : "left in their order"));
  }
  return *permutation;
}

/// No weight can make up for a flat input or output that holds an image in another order on each side.
void compare_flat_ends(const Model& source, const std::vector<FeatureOrders>& stored, const Model& module,
                       const std::vector<FeatureOrders>& live, Findings& findings) {
  for (std::size_t index = 0; index < source.steps.size(); ++index) {
    const Step& end = source.steps[index];
    const bool is_input = end.kind == Step::Kind::kInput;
    if ((!is_input && end.kind != Step::Kind::kOutput) || end.shape.size() != 2) {
      continue;
    }
    const auto other = std::ranges::find_if(module.steps, [&](const Step& step) {
      return step.kind == end.kind && step.operation == end.operation && step.shape.size() == 2 &&
             step.shape[1] == end.shape[1];
    });
    if (other == module.steps.end()) {
      continue;
    }
    const auto side = is_input ? &FeatureOrders::output : &FeatureOrders::input;
    const std::optional<FeatureOrder>& in_source = stored[source.layers.size() + index].*side;
    const std::optional<FeatureOrder>& in_module = live[module.layers.size() + (other - module.steps.begin())].*side;
    if (in_source && in_module && !in_source->is_lost && !in_module->is_lost &&
        in_source->places != in_module->places) {
      findings.assumptions.push_back(
          fmt::format("The flat {} {} holds an image, whose values the module has in another order than the source.",
                      is_input ? "input" : "output", quote(end.operation)));
    }
  }
}

}  // namespace

std::vector<Reordering> plan_reorderings(const Model& source, const Model& module, const Matching& matching,
                                         Findings& findings) {
  const std::vector<FeatureOrders> stored = orders_in(source, source);
  const std::vector<FeatureOrders> live = orders_in(module, source);
  const std::vector<std::vector<std::size_t>> calls = calls_of(source);
  std::vector<Reordering> reorderings(source.layers.size());
  for (std::size_t layer = 0; layer < source.layers.size(); ++layer) {
    const std::optional<std::size_t> partner = matching.partner[layer];
    if (!partner) {
      continue;
    }
    OrderQuestion question{source.layers[layer].name, module.layers[*partner].name, "input", matching.is_by_hand[layer],
                           !calls[layer].empty()};
    reorderings[layer].inputs = answer_order(question, stored[layer].input, live[*partner].input, findings);
    question.end = "output";
    reorderings[layer].outputs = answer_order(question, stored[layer].output, live[*partner].output, findings);
    if (!reorderings[layer].outputs.empty() && live[*partner].is_used_flat) {
      findings.doubts.push_back(
          {question.layer,
           "has an output that is reshaped in another order than in the module, and is also used as it is",
           {question.module_layer}});
    }
  }
  compare_flat_ends(source, stored, module, live, findings);
  return reorderings;
}

}  // namespace tensorkeep::port
