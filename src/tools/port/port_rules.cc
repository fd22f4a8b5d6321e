#include "tools/port/port_rules.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/text.h"
#include "tensorkeep/error.h"
#include "tools/convert/rules.h"
#include "tools/port/layer_rules.h"
#include "tools/port/layout_steps.h"

namespace tensorkeep::port {
namespace {

/// By layer, the batch norm that alone takes its result, with nothing between them but a change of layout.
std::vector<std::optional<std::size_t>> following_batch_norms(const Model& model) {
  const std::vector<std::vector<std::size_t>> consumers = consumers_of(model);
  const std::vector<std::vector<std::size_t>> calls = calls_of(model);
  std::vector<std::optional<std::size_t>> following(model.layers.size());
  for (std::size_t layer = 0; layer < calls.size(); ++layer) {
    for (std::size_t at = calls[layer].size() == 1 ? calls[layer][0] : SIZE_MAX;
         at != SIZE_MAX && consumers[at].size() == 1;) {
      const std::size_t before = std::exchange(at, consumers[at][0]);
      const Step& step = model.steps[at];
      if (const std::optional<std::size_t> next = step.layer) {
        const bool is_sole = model.layers[*next].kind == LayerKind::kBatchNorm && calls[*next].size() == 1;
        following[layer] = is_sole ? next : std::nullopt;
      }
      const bool only_moves = step.kind == Step::Kind::kAxes && step.inputs.size() == 1 &&
                              std::ranges::is_permutation(step.shape, model.steps[before].shape);
      at = only_moves ? at : SIZE_MAX;
    }
  }
  return following;
}

/// By batch norm of the source, the bias before it that the module has no place for.
std::map<std::size_t, const Weight*> find_folded_biases(const Model& source, const Model& module,
                                                        const Matching& matching) {
  const std::vector<std::optional<std::size_t>> stored_norms = following_batch_norms(source);
  const std::vector<std::optional<std::size_t>> live_norms = following_batch_norms(module);
  const std::vector<std::vector<std::size_t>> calls = calls_of(source);
  std::map<std::size_t, const Weight*> folded;
  for (std::size_t layer = 0; layer < source.layers.size(); ++layer) {
    const std::optional<std::size_t> partner = matching.partner[layer];
    const Weight* bias = source.layers[layer].weight("bias");
    if (!partner || bias == nullptr || source.layers[layer].kind == LayerKind::kRecurrent ||
        module.layers[*partner].weight("bias") != nullptr || !live_norms[*partner]) {
      continue;
    }
    const std::size_t norm = std::ranges::find(matching.partner, live_norms[*partner]) - matching.partner.begin();
    if (norm < source.layers.size() && (calls[layer].empty() || stored_norms[layer] == norm) &&
        source.layers[norm].weights.at("moving_mean").shape == bias->shape) {
      folded[norm] = bias;
    }
  }
  return folded;
}

class PortRuleWriter {
 public:
  PortRuleWriter(const TracedModule& module, const std::function<bool(const Weight&)>& is_zero, Findings& findings)
      : module_(module), is_zero_(is_zero), findings_(findings) {}

  void write_pair(const Layer& stored, const Layer& live, const Reordering& reordering, const Weight* folded_bias,
                  const std::set<const Weight*>& all_folded) {
    const auto doubt = [&](std::string_view cause) {
      findings_.doubts.push_back({stored.name, fmt::format("cannot fill {}: {}", quote(live.name), cause), {}});
    };
    LayerRules lines;
    try {
      lines = layer_rules(stored, live, reordering, folded_bias);
    } catch (const MismatchError& error) {
      doubt(error.what());
      return;
    }
    rules.text += '\n' + lines.text;
    for (const auto& [role, weight] : stored.weights) {
      if (lines.used.contains(weight.name) || all_folded.contains(&weight)) {
        continue;
      }
      if ((role.ends_with("bias") || role == "beta") && is_zero_(weight)) {
        rules.text += fmt::format("{} <-> (none) | zeros float32 {}\n", quote_rule_name(weight.name),
                                  fmt::join(weight.shape, " "));
      } else {
        doubt(fmt::format("the module has no place for {}", quote(weight.name)));
      }
    }
    for (const auto& [role, weight] : live.weights) {
      if (lines.filled.contains(weight.name)) {
        note_filled(weight, lines.text);
      } else {
        doubt(fmt::format("the source has nothing for {}", quote(weight.name)));
      }
    }
  }

  void write_transfer(const HandChoices::Transfer& transfer) {
    const auto without_ones = [](Shape shape) {
      std::erase(shape, 1);
      return shape;
    };
    const bool only_lacks_ones =
        transfer.steps.empty() && without_ones(transfer.source.shape) == without_ones(transfer.module.shape);
    const std::string steps =
        only_lacks_ones ? LayoutSteps(transfer.source.shape).reshape(transfer.module.shape).forward() : transfer.steps;
    const std::string line = fmt::format("{} <-> {}{}\n", quote_rule_name(transfer.source.name),
                                         quote_rule_name(transfer.module.name), steps);
    rules.text += line;
    note_filled(transfer.module, line);
  }

  /// What the module keeps as it is has no place in the source on the way back.
  void write_ending(const Model& source) {
    rules.text += "\noptional\n";
    std::vector<std::string> kept;
    for (const Layer& layer : module_.model.layers) {
      for (const auto& [role, weight] : layer.is_set_aside ? layer.weights : decltype(layer.weights)()) {
        rules.text += fmt::format("(drop) <- {}\n", quote_rule_name(weight.name));
        kept.push_back(quote(weight.name));
      }
    }
    if (!kept.empty()) {
      findings_.notes.push_back(listed_briefly("The module keeps its own values of", kept) + ".");
    }
    for (const Layer& layer : source.layers) {
      for (const auto& [role, weight] : layer.is_set_aside ? layer.weights : decltype(layer.weights)()) {
        rules.text += fmt::format("{} -> (drop)\n", quote_rule_name(weight.name));
      }
    }
    rules.text += "# An optimizer, and whatever else is no weight.\n{other} -> (drop)\n";
  }

  PortRules rules{"# The weights of a Keras model on the left, and the state_dict of a PyTorch module on the right.\n"};

 private:
  /// Each further name of a tied weight gets a copy, by the line of `lines` that fills it.
  void note_filled(const Weight& weight, const std::string& lines) {
    rules.filled.push_back(weight);
    const std::string target = "-> " + quote_rule_name(weight.name);
    for (const std::string& tied : module_.tied_names.at(weight.name)) {
      for (const std::string_view line : split_at(lines, '\n')) {
        const std::size_t arrow = (std::string(line) + ' ').find(target + ' ');
        if (arrow == std::string::npos) {
          continue;
        }
        const std::string_view steps = line.substr(arrow + target.size());
        const bool uses_nothing = steps.starts_with(" | zeros") || steps.starts_with(" | ones");
        if (steps.empty() || steps.starts_with(" |")) {
          rules.text += fmt::format("{} -> {}{}{}\n(drop) <- {}\n", line.substr(0, line.rfind(' ', arrow)),
                                    quote_rule_name(tied), uses_nothing ? "" : " | copy", steps, quote_rule_name(tied));
        }
      }
    }
  }

  const TracedModule& module_;
  const std::function<bool(const Weight&)>& is_zero_;
  Findings& findings_;
};

}  // namespace

PortRules write_port_rules(const Model& source, const TracedModule& module, const Matching& matching,
                           const std::vector<Reordering>& reorderings,
                           const std::vector<HandChoices::Transfer>& transfers,
                           const std::function<bool(const Weight&)>& is_zero, Findings& findings) {
  std::map<std::size_t, const Weight*> folded = find_folded_biases(source, module.model, matching);
  std::set<const Weight*> all_folded;
  for (const auto& [norm, bias] : folded) {
    all_folded.insert(bias);
  }
  PortRuleWriter writer(module, is_zero, findings);
  for (std::size_t layer = 0; layer < source.layers.size(); ++layer) {
    if (const std::optional<std::size_t> partner = matching.partner[layer]) {
      writer.write_pair(source.layers[layer], module.model.layers[*partner], reorderings[layer], folded[layer],
                        all_folded);
    }
  }
  for (const HandChoices::Transfer& transfer : transfers) {
    writer.write_transfer(transfer);
  }
  writer.write_ending(source);
  return std::move(writer.rules);
}

}  // namespace tensorkeep::port
