#include "formats/keras/variable_names.h"

#include <algorithm>
#include <array>

#include "core/text.h"

namespace tensorkeep::keras {
namespace {

using Words = std::vector<std::string_view>;

bool has_word(std::string_view words, std::string_view word) {
  return std::ranges::count(split_at(words, ' '), word) > 0;
}

struct LayerVariables {
  std::string_view classes;
  std::string_view names;
  /// How many of the last ones a layer may lack.
  std::size_t optional = 0;
};

constexpr auto kLayerVariables = std::to_array<LayerVariables>({
    {"dense einsum_dense conv1d conv2d conv3d conv1d_transpose conv2d_transpose conv3d_transpose depthwise_conv1d "
     "depthwise_conv2d",
     "kernel bias", 1},
    {"separable_conv1d separable_conv2d", "depthwise_kernel pointwise_kernel bias", 1},
    {"embedding position_embedding", "embeddings"},
    {"reversible_embedding", "embeddings reverse_embeddings", 1},
    {"simple_rnn_cell gru_cell lstm_cell conv_lstm_cell", "kernel recurrent_kernel bias", 1},
    {"batch_normalization", "gamma beta moving_mean moving_variance"},
    {"layer_normalization group_normalization", "gamma beta"},
    {"rms_normalization additive_attention", "scale"},
    {"attention", "scale concat_score_weight"},
    {"p_re_lu", "alpha"},
    {"normalization", "mean variance count"},
    {"spectral_normalization", "vector_u"},
});

const LayerVariables* find_layer(std::string_view class_name) {
  const auto* found = std::ranges::find_if(
      kLayerVariables, [&](const LayerVariables& row) { return has_word(row.classes, class_name); });
  return found == kLayerVariables.end() ? nullptr : found;
}

/// A normalisation may lack gamma, beta or both. Only its config tells which of the two a single one is.
void drop_unused_affine_names(Words& names, const VariableOwner& layer) {
  if (layer.variables.size() + 2 == names.size()) {
    names.erase(names.begin(), names.begin() + 2);
  } else if (layer.variables.size() + 1 == names.size()) {
    names.erase(names.begin());
    const ObjectConfig* config = layer.config;
    if (config == nullptr) {
      names[0] = "";
    } else if (config->flag("scale").value_or(true) || config->flag("rms_scaling").value_or(false)) {
      names[0] = "gamma";
    }
  }
}

/// Slots that an optimizer makes in one pass over the weights.
struct SlotRun {
  std::string_view optimizers;
  std::string_view names;
  std::string_view keras_2_names;
  bool is_optional = false;
  /// The setting that asks for them, if it is a flag.
  std::string_view flag{};
};

/// In the order in which they are made. The first two belong to every optimizer.
constexpr auto kSlotRuns = std::to_array<SlotRun>({
    {"", "average", "average", true, "use_ema"},
    {"", "gradient_accumulator", "", true, "gradient_accumulation_steps"},
    {"adam adamw adam_w lamb", "momentum velocity", "m v"},
    {"adam adamw adam_w", "velocity_hat", "vhat", true, "amsgrad"},
    {"adamax", "momentum norm", "m u"},
    {"adadelta", "accumulated_grad accumulated_delta_var", "accumulated_grad accumulated_delta_var"},
    {"adagrad", "accumulator", "accumulator"},
    {"ftrl", "accumulator linear", "accumulator linear"},
    {"lion", "momentum", "momentum"},
    {"sgd", "momentum", "m", true},
    {"rmsprop rm_sprop", "velocity", "velocity"},
    {"rmsprop rm_sprop", "momentum", "momentum", true},
    {"rmsprop rm_sprop", "average_gradient", "average_gradient", true, "centered"},
});

/// The slots that the `chosen` bits of `runs` make, or nothing if the optimizer's settings rule that choice out.
std::optional<std::vector<SlotName>> slots_of_choice(const VariableOwner& optimizer,
                                                     std::span<const SlotRun* const> runs, unsigned chosen,
                                                     std::size_t weights) {
  std::vector<SlotName> slots;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const SlotRun& run = *runs[index];
    const bool is_chosen = (chosen >> index & 1U) != 0;
    const std::optional<bool> is_set = optimizer.config != nullptr ? optimizer.config->flag(run.flag) : std::nullopt;
    if (is_chosen != (!run.is_optional || is_set.value_or(is_chosen))) {
      return std::nullopt;
    }
    const Words names = split_at(optimizer.is_keras_2 ? run.keras_2_names : run.names, ' ');
    for (std::size_t weight = 0; is_chosen && weight < weights; ++weight) {
      for (const std::string_view name : names) {
        slots.push_back({name, weight});
      }
    }
  }
  return slots;
}

}  // namespace

bool is_known_layer(std::string_view class_name) { return find_layer(class_name) != nullptr; }

std::vector<std::string_view> layer_variable_names(const VariableOwner& layer) {
  const std::size_t count = layer.variables.size();
  const LayerVariables* row = find_layer(layer.class_name);
  if (row == nullptr || count == 0) {
    return Words(count);
  }
  Words names = split_at(row->names, ' ');
  std::size_t optional = row->optional;
  if (names[0] == "gamma") {
    drop_unused_affine_names(names, layer);
  } else if (layer.variables[0]->dtype == DType::kInt8) {
    names = names[0] == "embeddings" ? Words{"embeddings", "embeddings_scale"}
            : count == 2             ? Words{"kernel", "kernel_scale"}
                                     : Words{"kernel", "bias", "kernel_scale"};
    optional = 0;
  } else if (layer.is_keras_2 && layer.class_name.starts_with("depthwise")) {
    names[0] = "depthwise_kernel";
  }
  if (count > names.size() || count + optional < names.size() ||
      (names[0].ends_with("kernel") && layer.variables[0]->shape.size() < 2)) {
    return Words(count);
  }
  names.resize(count);
  return names;
}

bool is_trained(std::string_view variable_name) {
  return !has_word("moving_mean moving_variance mean variance count vector_u", variable_name);
}

std::vector<SlotName> optimizer_variable_names(const VariableOwner& optimizer, std::span<const Shape* const> weights) {
  std::vector<SlotName> names;
  std::span<const TensorInfo* const> rest = optimizer.variables;
  if (rest.empty() || !rest[0]->shape.empty() || (rest[0]->dtype != DType::kInt64 && rest[0]->dtype != DType::kInt32)) {
    return names;
  }
  names.push_back({"iteration"});
  // There is no variable for the rate if it follows a schedule, or in Keras 2.
  if (!optimizer.is_keras_2 && rest.size() > 1 && rest[1]->shape.empty() && (weights.empty() || !weights[0]->empty())) {
    names.push_back({"learning_rate"});
  }
  rest = rest.subspan(names.size());

  std::vector<const SlotRun*> runs;
  for (const SlotRun& run : kSlotRuns) {
    const bool applies = run.optimizers.empty() || has_word(run.optimizers, optimizer.class_name);
    if (applies && !(optimizer.is_keras_2 && run.keras_2_names.empty())) {
      runs.push_back(&run);
    }
  }
  if (runs.back()->optimizers.empty() || rest.size() < weights.size()) {
    return names;
  }
  std::vector<std::vector<SlotName>> fitting;
  for (unsigned chosen = 0; chosen < 1U << runs.size(); ++chosen) {
    std::optional<std::vector<SlotName>> slots = slots_of_choice(optimizer, runs, chosen, weights.size());
    if (slots && std::ranges::equal(*slots, rest, [&](const SlotName& slot, const TensorInfo* variable) {
          return *weights[slot.weight.value_or(0)] == variable->shape;
        })) {
      fitting.push_back(std::move(*slots));
    }
  }
  if (fitting.size() == 1) {
    names.insert(names.end(), fitting[0].begin(), fitting[0].end());
  }
  return names;
}

}  // namespace tensorkeep::keras
