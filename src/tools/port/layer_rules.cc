#include "tools/port/layer_rules.h"

#include <fmt/ranges.h>

#include "core/text.h"
#include "tensorkeep/error.h"
#include "tools/convert/rules.h"
#include "tools/port/layer_forms.h"
#include "tools/port/layout_steps.h"

namespace tensorkeep::port {
namespace {

class LayerRuleWriter {
 public:
  LayerRuleWriter(const Layer& stored, const Layer& live, const Reordering& reordering)
      : stored_(stored), live_(live), reordering_(reordering) {}

  LayerRules write(const Weight* folded_bias) && {
    switch (stored_.kind) {
      case LayerKind::kDense:
      case LayerKind::kConvolution:
        write_kernel();
        write_vector("bias", "bias", "zeros", reordering_.outputs);
        break;
      case LayerKind::kEmbedding:
        both_ways({"embeddings"}, {"weight"}, steps_from("embeddings").renumber(1, reordering_.outputs).forward());
        break;
      case LayerKind::kBatchNorm:
        write_statistics(folded_bias);
        [[fallthrough]];
      case LayerKind::kNorm:
        write_vector("gamma", "weight", "ones", own_features());
        write_vector("beta", "bias", "zeros", own_features());
        break;
      case LayerKind::kPRelu:
        write_vector("alpha", "weight", "zeros", own_features());
        break;
      case LayerKind::kRecurrent:
        write_direction("");
        if (stored_.weight("backward/kernel") != nullptr) {
          write_direction("backward/");
        }
        break;
      case LayerKind::kAttention:
        write_attention();
        break;
      case LayerKind::kTensor:
        both_ways({"value"}, {"value"}, steps_from("value").reshape(live_.weights.at("value").shape).forward());
        break;
    }
    return std::move(rules_);
  }

 private:
  using Roles = std::vector<std::string>;

  LayoutSteps steps_from(const std::string& role) const { return LayoutSteps(stored_.weights.at(role).shape); }

  static std::string names_in(const Layer& layer, const Roles& roles, std::set<std::string>& noted) {
    std::vector<std::string> names;
    for (const std::string& role : roles) {
      names.push_back(quote_rule_name(*noted.insert(layer.weights.at(role).name).first));
    }
    return names.empty() ? "(none)" : fmt::format("{}", fmt::join(names, " "));
  }

  void line(const Roles& left, std::string_view arrow, const Roles& right, const std::string& steps) {
    rules_.text += fmt::format("{} {} {}{}\n", names_in(stored_, left, rules_.used), arrow,
                               names_in(live_, right, rules_.filled), steps);
  }

  void both_ways(const Roles& left, const Roles& right, const std::string& steps) { line(left, "<->", right, steps); }

  /// For a weight that only the module has, the value with which it has no effect.
  void write_constant(const std::string& role, std::string_view value) {
    if (const Weight* weight = live_.weight(role)) {
      both_ways({}, {role}, fmt::format(" | {} float32 {}", value, fmt::join(weight->shape, " ")));
    }
  }

  void require_in_order(const Permutation& features, std::string_view end) const {
    if (!features.empty()) {
      throw MismatchError(
          fmt::format("the module has the features of its {} in another order, which its weights cannot follow", end));
    }
  }

  const Permutation& own_features() const {
    require_in_order(reordering_.inputs.empty() ? Permutation() : reordering_.outputs, "output");
    return reordering_.inputs.empty() ? reordering_.outputs : reordering_.inputs;
  }

  LayoutSteps vector_steps(const std::string& role, const std::string& live_role, const Permutation& features) const {
    const Shape& shape = stored_.weights.at(role).shape;
    const Shape& wanted = live_.weights.at(live_role).shape;
    if (element_count(shape) != element_count(wanted)) {
      throw MismatchError(
          fmt::format("its {} is {}, and the module's {}", role, shape_text(shape), shape_text(wanted)));
    }
    LayoutSteps steps(shape);
    return (features.empty() ? steps : steps.reshape({element_count(shape)}).renumber(0, features)).reshape(wanted);
  }

  void write_vector(const std::string& role, const std::string& live_role, std::string_view neutral,
                    const Permutation& features) {
    if (stored_.weight(role) == nullptr) {
      write_constant(live_role, neutral);
    } else if (live_.weight(live_role) != nullptr) {
      both_ways({role}, {live_role}, vector_steps(role, live_role, features).forward());
    }
  }

  /// Keras has the two axes of channels last and PyTorch has them first, the other way round. That holds for a
  /// transposed convolution too, since both swap those two there.
  void write_kernel() {
    Shape kernel = stored_.weights.at("kernel").shape;
    const Shape turned = module_kernel_shape(stored_);
    kernel.resize(turned.size() - 2);
    kernel.insert(kernel.end(), {turned[1], turned[0]});
    std::vector<std::size_t> axes = {kernel.size() - 1, kernel.size() - 2};
    while (axes.size() < kernel.size()) {
      axes.push_back(axes.size() - 2);
    }
    const bool is_grouped = live_.settings.contains("groups") && live_.settings.at("groups") != "1";
    require_in_order(is_grouped ? reordering_.inputs : Permutation(), "input");
    require_in_order(is_grouped ? reordering_.outputs : Permutation(), "output");
    const std::size_t output_axis = live_.is_transposed ? 1 : 0;
    both_ways({"kernel"}, {"weight"},
              steps_from("kernel")
                  .reshape(kernel)
                  .renumber(axes[1 - output_axis], reordering_.inputs)
                  .renumber(axes[output_axis], reordering_.outputs)
                  .permute(axes)
                  .reshape(live_.weights.at("weight").shape)
                  .forward());
  }

  /// A bias just before a batch norm only shifts the mean. It comes back as zeros, with the same effect.
  void write_statistics(const Weight* folded_bias) {
    if (live_.weight("running_mean") == nullptr) {
      return;
    }
    write_vector("moving_variance", "running_var", "ones", own_features());
    const LayoutSteps steps = vector_steps("moving_mean", "running_mean", own_features());
    if (folded_bias == nullptr) {
      both_ways({"moving_mean"}, {"running_mean"}, steps.forward());
    } else {
      const std::string bias = quote_rule_name(folded_bias->name);
      const std::string running_mean = names_in(live_, {"running_mean"}, rules_.filled);
      rules_.text +=
          fmt::format("{} {} -> {} | subtract{}\n{} <- {} | zeros\n", names_in(stored_, {"moving_mean"}, rules_.used),
                      bias, running_mean, steps.forward(), bias, running_mean);
      line({"moving_mean"}, "<-", {"running_mean"}, steps.backward());
    }
    if (live_.weight("num_batches_tracked") != nullptr) {
      both_ways({}, {"num_batches_tracked"}, " | zeros int64");
    }
  }

  /// An LSTM has its gates in one order on both sides. A GRU has update, reset, new in Keras, and reset, update, new in
  /// PyTorch. PyTorch adds two biases where Keras has one, except in a GRU.
  void write_direction(const std::string& prefix) {
    require_in_order(reordering_.outputs, "output");
    const Shape& recurrent = stored_.weights.at(prefix + "recurrent_kernel").shape;
    if (recurrent != stored_.weights.at("recurrent_kernel").shape) {
      throw MismatchError("its two directions differ in size");
    }
    const bool is_gru = recurrent[1] == 3 * recurrent[0];
    const Permutation gates = is_gru ? Permutation{1, 0, 2} : Permutation();
    both_ways({prefix + "kernel"}, {prefix + "weight_ih"},
              steps_from(prefix + "kernel").renumber(0, reordering_.inputs).reorder(1, gates).transpose().forward());
    both_ways({prefix + "recurrent_kernel"}, {prefix + "weight_hh"},
              steps_from(prefix + "recurrent_kernel").reorder(1, gates).transpose().forward());
    const Roles biases = {prefix + "bias_ih", prefix + "bias_hh"};
    const Weight* bias = stored_.weight(prefix + "bias");
    if (bias == nullptr) {
      write_constant(biases[0], "zeros");
      write_constant(biases[1], "zeros");
    } else if (bias->shape != (is_gru ? Shape{2, recurrent[1]} : Shape{recurrent[1]})) {
      throw MismatchError(is_gru && bias->shape == Shape{recurrent[1]} ? "it " + std::string(kResetBefore)
                                                                       : "its bias is laid out for cuDNN");
    } else if (live_.weight(biases[0]) != nullptr && is_gru) {
      both_ways({prefix + "bias"}, biases,
                steps_from(prefix + "bias").reorder(1, gates).forward() + " | split 0 | squeeze 0");
    } else if (live_.weight(biases[0]) != nullptr) {
      line({prefix + "bias"}, "->", {biases[0]}, "");
      line({prefix + "bias"}, "->", {biases[1]}, " | zeros");
      line({prefix + "bias"}, "<-", biases, " | add");
    }
  }

  /// Keras gives the heads an axis of their own. PyTorch has them side by side, and stacks query, key and value.
  void write_attention() {
    require_in_order(reordering_.inputs, "input");
    require_in_order(reordering_.outputs, "output");
    const Shape& output = stored_.weights.at("output/kernel").shape;
    const std::int64_t size = output[0] * output[1];
    const auto projection = [&](const std::string& role) {
      return steps_from(role).reshape({stored_.weights.at(role).shape[0], size}).transpose().forward();
    };
    if (live_.weight("in_proj_weight") != nullptr) {
      both_ways({"query/kernel", "key/kernel", "value/kernel"}, {"in_proj_weight"},
                projection("query/kernel") + " | concatenate 0");
    } else {
      for (const std::string part : {"query", "key", "value"}) {
        both_ways({part + "/kernel"}, {part.substr(0, 1) + "_proj_weight"}, projection(part + "/kernel"));
      }
    }
    if (stored_.weight("query/bias") == nullptr) {
      write_constant("in_proj_bias", "zeros");
    } else if (live_.weight("in_proj_bias") != nullptr) {
      both_ways({"query/bias", "key/bias", "value/bias"}, {"in_proj_bias"},
                steps_from("query/bias").reshape({size}).forward() + " | concatenate 0");
    }
    both_ways({"output/kernel"}, {"out_proj_weight"},
              steps_from("output/kernel").reshape({size, output[2]}).transpose().forward());
    write_vector("output/bias", "out_proj_bias", "zeros", {});
  }

  const Layer& stored_;
  const Layer& live_;
  const Reordering& reordering_;
  LayerRules rules_;
};

}  // namespace

LayerRules layer_rules(const Layer& stored, const Layer& live, const Reordering& reordering,
                       const Weight* folded_bias) {
  if (!stored.obstacle.empty()) {
    throw MismatchError("it " + stored.obstacle);
  }
  try {
    return LayerRuleWriter(stored, live, reordering).write(folded_bias);
  } catch (const std::out_of_range&) {
    throw MismatchError("some of its parts have a bias and others have none");
  }
}

}  // namespace tensorkeep::port
