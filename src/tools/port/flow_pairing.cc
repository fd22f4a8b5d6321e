#include "tools/port/flow_pairing.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/text.h"
#include "platform/fork.h"
#include "tools/port/symmetry.h"

namespace tensorkeep::port {
namespace {

enum class Evidence {
  kLinks,
  kPlaces,
  kOperations,
  kEnds,
  kOperationsAtEnds,
  kInputs,
  kOutputs,
  kSettings,
  kRoleNames
};

constexpr auto kFinerEvidence = std::to_array<std::pair<Evidence, std::string_view>>({
    {Evidence::kPlaces, "its place in a concatenation"},
    {Evidence::kOperations, "the operations around it"},
    {Evidence::kEnds, "its links to the model's inputs and outputs"},
    {Evidence::kOperationsAtEnds, "the operations between it and the model's inputs and outputs"},
    {Evidence::kInputs, "the order of the model's inputs"},
    {Evidence::kOutputs, "the order of the model's outputs"},
    {Evidence::kSettings, "its settings"},
    {Evidence::kRoleNames, "its name"},
});

/// The part of an attention or of a variational encoder that the last step of a name tells, or "".
std::string role_in_name(const std::string& name) {
  const auto& roles = process_wide([] {
    return std::map<std::string, std::string>{{"query", "query"},   {"q", "query"},      {"key", "key"},
                                              {"k", "key"},         {"value", "value"},  {"v", "value"},
                                              {"mean", "mean"},     {"mu", "mean"},      {"var", "spread"},
                                              {"logvar", "spread"}, {"sigma", "spread"}, {"std", "spread"}};
  });
  for (const std::string& word : name_words(name.substr(name.find_last_of("./") + 1))) {
    if (const auto role = roles.find(word); role != roles.end()) {
      return role->second;
    }
  }
  return "";
}

struct FlowSide {
  explicit FlowSide(const Model& described)
      : model(described), graph(described), calls(calls_of(described)), colours(described.layers.size()) {}

  std::string link_mark(Evidence evidence, std::size_t node, const LayerGraph::Link& link) const {
    const std::string places = fmt::format("{}", link.places);
    if (graph.is_layer(node)) {
      return evidence == Evidence::kLinks        ? std::to_string(colours[node])
             : evidence == Evidence::kPlaces     ? fmt::format("{}{}", colours[node], places)
             : evidence == Evidence::kOperations ? fmt::format("{}:{}", colours[node], link.operations)
                                                 : "";
    }
    const Step& end = model.steps[node - model.layers.size()];
    const Evidence order = end.kind == Step::Kind::kInput ? Evidence::kInputs : Evidence::kOutputs;
    return evidence == order                         ? end.operation + places
           : evidence == Evidence::kEnds             ? places
           : evidence == Evidence::kOperationsAtEnds ? std::to_string(link.operations)
                                                     : "";
  }

  std::string mark(Evidence evidence, std::size_t index) const {
    const Layer& layer = model.layers[index];
    if (evidence == Evidence::kSettings) {
      const Window window = calls[index].empty() ? Window() : model.steps[calls[index][0]].window.value_or(Window());
      const auto eps = layer.settings.find("eps");
      const auto groups = layer.settings.find("num_groups");
      return fmt::format("{} {} {} {} {}", window.stride, window.dilation, layer.weights.size(),
                         eps == layer.settings.end() ? "" : eps->second,
                         groups == layer.settings.end() ? "" : groups->second);
    }
    if (evidence == Evidence::kRoleNames) {
      return role_in_name(layer.name);
    }
    std::vector<std::string> marks;
    for (const auto* links : {&graph.feeders[index], &graph.consumers[index]}) {
      for (const auto& [node, link] : *links) {
        if (const std::string one = link_mark(evidence, node, link); !one.empty()) {
          marks.push_back((links == &graph.feeders[index] ? '<' : '>') + one);
        }
      }
    }
    std::ranges::sort(marks);
    return fmt::format("{}", fmt::join(marks, ""));
  }

  std::string quoted(const std::set<std::size_t>& layers) const {
    std::vector<std::string> names;
    names.reserve(layers.size());
    for (const std::size_t layer : layers) {
      names.push_back(quote(model.layers[layer].name));
    }
    return names.empty() ? "no other layer" : listed_briefly("", names).substr(1);
  }

  const Model& model;
  const LayerGraph graph;
  const std::vector<std::vector<std::size_t>> calls;
  /// By layer, the position of its class.
  std::vector<std::size_t> colours;
};

class FlowPairing {
 public:
  FlowPairing(std::vector<LayerClass> classes, const Model& source, const Model& module, Findings& findings)
      : classes_(std::move(classes)), source_(source), module_(module), findings_(findings) {
    for (std::size_t index = 0; index < classes_.size(); ++index) {
      paint(index);
      if (classes_[index].is_pair()) {
        given_.insert(classes_[index].source[0]);
      }
    }
  }

  std::vector<LayerClass> run() && {
    refine_by_links();
    const std::vector<Verdict> verdicts = hear_finer_evidence();
    while (split_by_finer_evidence() || split_one_by_names() || split_one_by_symmetry()) {
      refine_by_links();
    }
    for (const Verdict& verdict : verdicts) {
      enforce(verdict);
    }
    for (LayerClass& pair : classes_) {
      if (pair.is_pair()) {
        compare_feeders(pair);
      }
    }
    return std::move(classes_);
  }

 private:
  /// How one kind of evidence, heard by itself, splits a class that the links left tied.
  struct Verdict {
    std::string_view evidence;
    std::vector<LayerClass> parts;
  };

  void paint(std::size_t index) {
    for (const std::size_t layer : classes_[index].source) {
      source_.colours[layer] = index;
    }
    for (const std::size_t layer : classes_[index].module) {
      module_.colours[layer] = index;
    }
  }

  bool is_open(std::size_t index) const {
    const LayerClass& tied = classes_[index];
    return !tied.source.empty() && !tied.module.empty() && tied.source.size() + tied.module.size() > 2;
  }

  /// Returns whether that changed anything.
  bool replace(std::size_t index, std::vector<LayerClass> parts) {
    for (std::size_t part = 0; parts.size() > 1 && part < parts.size(); ++part) {
      const std::size_t place = part == 0 ? index : classes_.size();
      (part == 0 ? classes_[index] : classes_.emplace_back()) = std::move(parts[part]);
      paint(place);
    }
    return parts.size() > 1;
  }

  std::vector<LayerClass> parts_by(Evidence evidence, std::size_t index) const {
    return split_by_mark(classes_[index], [&](bool is_source, std::size_t layer) {
      return (is_source ? source_ : module_).mark(evidence, layer);
    });
  }

  /// None unless both sides have the same marks.
  std::vector<LayerClass> agreed_parts_by(Evidence evidence, std::size_t index) const {
    std::vector<LayerClass> parts = is_open(index) ? parts_by(evidence, index) : std::vector<LayerClass>();
    return std::ranges::all_of(parts, &LayerClass::is_balanced) ? parts : std::vector<LayerClass>();
  }

  /// Where the models differ, some marks are on one side only. Those layers stay together, so the rest is not spoilt.
  void refine_by_links() {
    for (bool has_changed = true; std::exchange(has_changed, false);) {
      for (std::size_t index = 0; index < classes_.size(); ++index) {
        std::vector<LayerClass> parts;
        LayerClass rest;
        for (const LayerClass& part : is_open(index) ? parts_by(Evidence::kLinks, index) : std::vector<LayerClass>()) {
          (part.is_balanced() ? parts.emplace_back() : rest).join(part);
        }
        if (!rest.source.empty() || !rest.module.empty()) {
          parts.push_back(std::move(rest));
        }
        has_changed |= replace(index, std::move(parts));
      }
    }
  }

  std::vector<Verdict> hear_finer_evidence() const {
    std::vector<Verdict> verdicts;
    for (const auto& [evidence, words] : kFinerEvidence) {
      for (std::size_t index = 0; index < classes_.size(); ++index) {
        if (std::vector<LayerClass> parts = agreed_parts_by(evidence, index); parts.size() > 1) {
          verdicts.push_back({words, std::move(parts)});
        }
      }
    }
    return verdicts;
  }

  bool split_by_finer_evidence() {
    for (const auto& [evidence, words] : kFinerEvidence) {
      bool has_changed = false;
      for (std::size_t index = 0; index < classes_.size(); ++index) {
        has_changed |= replace(index, agreed_parts_by(evidence, index));
      }
      if (has_changed) {
        return true;
      }
    }
    return false;
  }

  bool split_one_by_names() {
    for (std::size_t index = 0; index < classes_.size(); ++index) {
      const auto is_numbered = [&](std::size_t layer) {
        const std::string& name = source_.model.layers[layer].name;
        return name.find_last_not_of("0123456789") + 1 < name.size();
      };
      if (is_open(index) && std::ranges::none_of(classes_[index].source, is_numbered) &&
          replace(index, split_by_names(classes_[index], source_.model, module_.model, true))) {
        return true;
      }
    }
    return false;
  }

  bool split_one_by_symmetry() {
    for (std::size_t index = 0; index < classes_.size(); ++index) {
      LayerClass rest = classes_[index];
      if (is_open(index) && rest.is_balanced() && are_interchangeable(source_.model, rest.source, source_.colours)) {
        findings_.notes.push_back(fmt::format(
            "The source computes the same if the branches of {} change places, so they were paired in their order.",
            source_.quoted({rest.source.begin(), rest.source.end()})));
        const LayerClass first{{rest.source[0]}, {rest.module[0]}};
        rest.source.erase(rest.source.begin());
        rest.module.erase(rest.module.begin());
        return replace(index, {first, rest});
      }
    }
    return false;
  }

  void enforce(const Verdict& verdict) {
    for (const LayerClass& part : verdict.parts) {
      for (const std::size_t layer : part.source) {
        LayerClass& found = classes_[source_.colours[layer]];
        if (found.is_pair() && std::ranges::count(part.module, found.module[0]) == 0) {
          found.conflict = fmt::format("goes with {} by {}, but with {} by other evidence",
                                       module_.quoted({part.module.begin(), part.module.end()}), verdict.evidence,
                                       module_.quoted({found.module[0]}));
          found.module.insert(found.module.end(), part.module.begin(), part.module.end());
        }
      }
    }
  }

  /// The classes of the paired layers that feed each part of a layer's input.
  std::vector<std::set<std::size_t>> fed_parts(const FlowSide& side, std::size_t layer) const {
    std::vector<std::set<std::size_t>> parts;
    for (const std::set<std::size_t>& part : side.graph.parts[layer]) {
      std::set<std::size_t>& classes = parts.emplace_back();
      for (const std::size_t feeder : part) {
        classes.insert(side.colours[feeder]);
      }
    }
    return parts;
  }

  /// The layers that feed `layer` and whose class does not feed `other`, as far as they have partners.
  std::set<std::size_t> extra_feeders(const FlowSide& side, std::size_t layer, const FlowSide& other_side,
                                      std::size_t other) const {
    std::set<std::size_t> known;
    for (const auto& [node, link] : other_side.graph.feeders[other]) {
      if (other_side.graph.is_layer(node)) {
        known.insert(other_side.colours[node]);
      }
    }
    std::set<std::size_t> extra;
    for (const auto& [node, link] : side.graph.feeders[layer]) {
      if (side.graph.is_layer(node) && !known.contains(side.colours[node]) &&
          classes_[side.colours[node]].is_balanced()) {
        extra.insert(node);
      }
    }
    return extra;
  }

  void compare_feeders(LayerClass& pair) {
    const std::size_t stored = pair.source[0];
    const std::size_t live = pair.module[0];
    const std::string& module_name = module_.model.layers[live].name;
    const auto stored_parts = fed_parts(source_, stored);
    const auto live_parts = fed_parts(module_, live);
    if (stored_parts != live_parts && std::ranges::is_permutation(stored_parts, live_parts)) {
      pair.conflict =
          fmt::format("takes a concatenation whose parts {} gets in another order; change that order in the module",
                      quote(module_name));
      return;
    }
    const std::set<std::size_t> in_source = extra_feeders(source_, stored, module_, live);
    const std::set<std::size_t> in_module = extra_feeders(module_, live, source_, stored);
    if (in_source.empty() && in_module.empty()) {
      return;
    }
    if (given_.contains(stored)) {
      findings_.differences.push_back({source_.model.layers[stored].name, module_name, "further input",
                                       source_.quoted(in_source), module_.quoted(in_module)});
    } else {
      pair.conflict = fmt::format(
          "seems to be {}, but they are fed differently: only in the source by {}, and only in the module by {}",
          quote(module_name), source_.quoted(in_source), module_.quoted(in_module));
    }
  }

  std::vector<LayerClass> classes_;
  FlowSide source_;
  FlowSide module_;
  Findings& findings_;
  /// The layers of the source that had a partner from the start.
  std::set<std::size_t> given_;
};

}  // namespace

std::vector<LayerClass> pair_by_flow(std::vector<LayerClass> classes, const Model& source, const Model& module,
                                     Findings& findings) {
  return FlowPairing(std::move(classes), source, module, findings).run();
}

}  // namespace tensorkeep::port
