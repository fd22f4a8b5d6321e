#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <deque>

#include "core/integers.h"
#include "core/text.h"
#include "formats/common/format_limits.h"
#include "formats/keras/keras_labels.h"
#include "formats/keras/variable_names.h"
#include "storage/paths.h"

namespace tensorkeep::keras {
namespace {

/// A layer, an optimizer or a metric; or, if it has no "vars", a list of them.
struct SavedObject {
  /// The attribute that holds it or, within a list, its class and a number.
  std::string step{};
  bool has_vars = false;
  /// Keras records it from 3.6 on.
  std::string_view name{};
  /// Its tensors, by their numbers.
  std::map<std::size_t, std::size_t> variables{};
  /// In the order in which they were saved.
  std::vector<SavedObject*> children{};
  std::map<std::string, SavedObject*, std::less<>> by_step{};

  /// Keras 2.13 and 2.14 call it by another name.
  bool is_list_of_layers() const { return step == "layers" || step == "_layer_checkpoint_dependencies"; }
};

/// A layer that one of Keras' own layers holds in an attribute. They stand in the order in which they are made.
struct Sublayer {
  std::string_view attribute;
  std::string_view name;
};

constexpr auto kSublayers = std::to_array<Sublayer>({{"query_dense", "query"},
                                                     {"key_dense", "key"},
                                                     {"value_dense", "value"},
                                                     {"output_dense", "attention_output"},
                                                     {"forward_layer", ""},
                                                     {"backward_layer", ""}});

const Sublayer* find_sublayer(const SavedObject* object) {
  const std::string_view attribute = std::string_view(object->step).substr(object->step.starts_with('_') ? 1 : 0);
  return std::ranges::find(kSublayers, attribute, &Sublayer::attribute);
}

/// What is known of an object from the way to it.
struct Setting {
  /// What the names of its variables start with.
  std::string scope{};
  /// As by snake_case; empty if unknown.
  std::string class_name{};
  const ObjectConfig* config = nullptr;
  bool is_frozen = false;
  /// As in Annotations::Layer.
  std::vector<std::string> holders{};
};

class NumberedWeights {
 public:
  NumberedWeights(std::span<const hdf5::Object> objects, bool is_keras_2) : is_keras_2_(is_keras_2) {
    for (const hdf5::Object& object : objects) {
      add(object);
    }
    annotations_.labels.resize(tensors_.size());
  }

  std::optional<Annotations> label(const ObjectConfig* model) && {
    if (!has_vars_) {
      return std::nullopt;
    }
    const SavedObject& root = objects_[0];
    const std::string_view name = root.name.empty() && model != nullptr ? model->name : root.name;
    visit(root, {std::string(name), model != nullptr ? snake_case(model->class_name) : "", model}, "");
    for (const auto& [optimizer, setting] : optimizers_) {
      label_optimizer(*optimizer, setting);
    }
    annotations_.layers_are_ordered = is_ordered_;
    return std::move(annotations_);
  }

 private:
  void add(const hdf5::Object& stored) {
    // On Windows, some versions of Keras joined the steps with backslashes.
    std::string path = stored.path;
    std::ranges::replace(path, '\\', '/');
    std::vector<std::string_view> steps = split_at(path, '/');
    limits::require_modest_nesting(steps.size() - 1);
    std::optional<std::size_t> number;
    if (stored.array) {
      tensors_.push_back(&stored.array->info);
      const std::string_view last = steps.back();
      if (const auto parsed = parse_integer<std::size_t>(last); parsed && std::to_string(*parsed) == last) {
        number = parsed;
      }
      steps.pop_back();
    }
    const bool is_in_vars = !steps.empty() && steps.back() == "vars";
    if (!is_in_vars) {
      return;
    }
    steps.pop_back();
    SavedObject* object = &objects_.front();
    for (const std::string_view step : steps) {
      SavedObject*& child = object->by_step[std::string(step)];
      if (child == nullptr) {
        budget_.add(step.size());
        child = object->children.emplace_back(&objects_.emplace_back(SavedObject{std::string(step)}));
      }
      object = child;
    }
    has_vars_ = object->has_vars = true;
    object->name = stored.array || stored.text("name").empty() ? object->name : stored.text("name");
    if (number) {
      object->variables.emplace(*number, tensors_.size() - 1);
    }
  }

  /// `outer_scope` is that of the object's parent.
  void visit(const SavedObject& object, Setting setting, const std::string& outer_scope) {
    setting.is_frozen |= setting.config != nullptr && setting.config->flag("trainable") == false;
    label_layer(object, setting);
    // The layers of a functional model were built before it, and so are not named after it. Nor are, in Keras 2, those
    // of a Sequential model, or the layer that TimeDistributed wraps.
    if (is_functional(object, setting)) {
      setting.scope.clear();
    } else if (is_keras_2_ && setting.class_name == "sequential") {
      setting.scope = outer_scope;
    }
    std::vector<SavedObject*> children = object.children;
    std::ranges::stable_sort(children, {}, find_sublayer);
    std::size_t unordered_with_weights = 0;
    for (const SavedObject* child : children) {
      const std::size_t layers_before = annotations_.layers.size();
      if (child->step.ends_with("optimizer")) {
        add_optimizer(*child, setting.config != nullptr ? setting.config->child(child->step) : nullptr);
      } else if (child->step == "metrics" || child->step == "_metrics" || child->step.ends_with("compile_metrics")) {
        mark_training_state(*child);
      } else if (child->has_vars) {
        visit(*child, setting_in_attribute(*child, setting), setting.scope);
      } else {
        visit_list(*child, setting);
      }
      unordered_with_weights += annotations_.layers.size() > layers_before && find_sublayer(child) == kSublayers.end();
    }
    // Attributes are saved in the order of their names, not in that in which they were made.
    is_ordered_ = is_ordered_ && unordered_with_weights <= 1;
  }

  static bool is_functional(const SavedObject& object, const Setting& setting) {
    return setting.class_name == "functional" || std::ranges::any_of(object.children, [](const SavedObject* list) {
             return list->is_list_of_layers() && list->by_step.contains("input_layer");
           });
  }

  void visit_list(const SavedObject& list, const Setting& owner) {
    std::map<std::string, const ObjectConfig*, std::less<>> configs;
    std::map<std::string, int> namesakes;
    if (owner.config != nullptr && list.is_list_of_layers()) {
      for (const ObjectConfig& layer : owner.config->children) {
        const std::string step = snake_case(layer.class_name);
        const int earlier = namesakes[step]++;
        configs[earlier == 0 ? step : fmt::format("{}_{}", step, earlier)] = &layer;
      }
    }
    for (const SavedObject* member : list.children) {
      if (!member->has_vars) {
        visit_list(*member, owner);
        continue;
      }
      const auto found = configs.find(member->step);
      const ObjectConfig* config = found == configs.end() ? nullptr : found->second;
      std::string_view name = member->name.empty() && config != nullptr ? config->name : member->name;
      Setting setting{join_path(owner.scope, name.empty() ? member->step : name),
                      std::string(without_number(member->step)), config, owner.is_frozen, owner.holders};
      if (config != nullptr) {
        const std::string_view number = std::string_view(member->step).substr(snake_case(config->class_name).size());
        setting.holders.push_back(config->name.empty() ? fmt::format("/{}{}", config->class_name, number)
                                                       : config->name);
      }
      visit(*member, std::move(setting), owner.scope);
    }
  }

  Setting setting_in_attribute(const SavedObject& object, const Setting& owner) const {
    const std::string& step = object.step;
    const bool is_direction = step == "forward_layer" || step == "backward_layer";
    const ObjectConfig* config = owner.config == nullptr ? nullptr : owner.config->child(step);
    if (config == nullptr && owner.config != nullptr && is_direction) {
      config = owner.config->child("layer");
    }
    Setting setting{"", config != nullptr ? snake_case(config->class_name) : class_by_name(object, owner), config,
                    owner.is_frozen, owner.holders};

    std::string name(object.name);
    if (name.empty() && config != nullptr) {
      const std::string direction = is_direction ? step.substr(0, step.find('_') + 1) : "";
      name = config->name.starts_with(direction) ? config->name : direction + config->name;
    } else if (name.empty() && find_sublayer(&object) != kSublayers.end()) {
      name = find_sublayer(&object)->name;
    } else if (name.empty() && step == "cell") {
      name = setting.class_name;
    }
    const bool lends_scope = is_keras_2_ && (owner.class_name == "time_distributed" || name == "conv_lstm_cell");
    setting.scope = lends_scope ? owner.scope : join_path(owner.scope, name.empty() ? step : name);
    return setting;
  }

  /// A file has no class for what an attribute holds. But a name that Keras chose is that of the class, and some
  /// attributes are called after it.
  static std::string class_by_name(const SavedObject& object, const Setting& owner) {
    if (is_known_layer(without_number(object.name))) {
      return std::string(without_number(object.name));
    }
    if (object.step == "cell") {
      const std::string cell =
          owner.class_name.starts_with("conv_lstm") ? "conv_lstm_cell" : owner.class_name + "_cell";
      return is_known_layer(cell) ? cell : "";
    }
    const std::string_view attribute = without_number(object.step);
    if (attribute == "dense" || attribute.ends_with("_dense")) {
      return "dense";
    }
    return attribute.ends_with("layer_norm") || attribute.ends_with("layernorm") ? "layer_normalization" : "";
  }

  /// None if a number is missing, since then the others mean nothing.
  std::vector<const TensorInfo*> variables_of(const SavedObject& object) const {
    std::vector<const TensorInfo*> variables;
    for (const auto& [number, tensor] : object.variables) {
      if (number != variables.size()) {
        return {};
      }
      variables.push_back(tensors_[tensor]);
    }
    return variables;
  }

  void label_layer(const SavedObject& object, const Setting& setting) {
    if (object.variables.empty()) {
      return;
    }
    const std::vector<std::string_view> names =
        layer_variable_names({setting.class_name, setting.config, variables_of(object), is_keras_2_});
    Annotations::Layer layer{setting.scope,
                             setting.config != nullptr ? setting.config->class_name : setting.class_name,
                             {},
                             setting.holders};
    for (const auto& [number, tensor] : object.variables) {
      const std::string_view name = number < names.size() ? names[number] : "";
      set_name(tensor, join_path(setting.scope, name.empty() ? std::to_string(number) : std::string(name)));
      layer.tensors.push_back(tensor);
      if (!setting.is_frozen && is_trained(name)) {
        trained_.push_back(tensor);
        trained_shapes_.push_back(&tensors_[tensor]->shape);
      }
    }
    annotations_.layers.push_back(std::move(layer));
  }

  void set_name(std::size_t tensor, std::string name) {
    name_budget_.add(name.size());
    annotations_.labels[tensor].readable = std::move(name);
  }

  void mark_training_state(const SavedObject& object) {
    for (const auto& [number, tensor] : object.variables) {
      annotations_.labels[tensor].purpose = Annotations::Purpose::kOptimizer;
    }
    for (const SavedObject* child : object.children) {
      mark_training_state(*child);
    }
  }

  void add_optimizer(const SavedObject& optimizer, const ObjectConfig* config) {
    mark_training_state(optimizer);
    const std::string name(optimizer.name.empty() && config != nullptr ? config->name : optimizer.name);
    const std::string class_name = snake_case(config != nullptr ? config->class_name : without_number(name));
    optimizers_.emplace_back(&optimizer, Setting{name.empty() ? optimizer.step : name, class_name, config});
    // One that scales the loss wraps the real one.
    if (const auto inner = optimizer.by_step.find("inner_optimizer"); inner != optimizer.by_step.end()) {
      add_optimizer(*inner->second, nullptr);
    }
  }

  void label_optimizer(const SavedObject& optimizer, const Setting& setting) {
    const std::vector<SlotName> names =
        optimizer_variable_names({setting.class_name, setting.config, variables_of(optimizer), is_keras_2_},
                                 std::span(trained_shapes_).first(is_ordered_ ? trained_.size() : 0));
    for (std::size_t number = 0; number < names.size(); ++number) {
      const std::size_t tensor = optimizer.variables.at(number);
      const auto& [slot, position] = names[number];
      if (!position) {
        set_name(tensor, join_path(setting.scope, slot));
        continue;
      }
      std::string weight = annotations_.labels[trained_[*position]].readable;
      if (is_keras_2_) {
        set_name(tensor, fmt::format("{}/{}/{}", setting.scope, slot, weight));
      } else {
        std::ranges::replace(weight, '/', '_');
        set_name(tensor, fmt::format("{}/{}_{}", setting.scope, weight, slot));
      }
      if (slot == "average") {
        annotations_.labels[tensor].purpose = Annotations::Purpose::kMovingAverage;
        annotations_.labels[tensor].average_of = trained_[*position];
      }
    }
  }

  bool is_keras_2_;
  /// The root is the first.
  std::deque<SavedObject> objects_{1};
  std::vector<const TensorInfo*> tensors_;
  bool has_vars_ = false;
  limits::EntryBudget budget_;
  limits::EntryBudget name_budget_;
  Annotations annotations_;
  /// Whether the layers were met in the order in which the model lists its variables.
  bool is_ordered_ = true;
  std::vector<std::size_t> trained_;
  std::vector<const Shape*> trained_shapes_;
  std::vector<std::pair<const SavedObject*, Setting>> optimizers_;
};

}  // namespace

std::optional<Annotations> label_numbered_weights(std::span<const hdf5::Object> objects, const ObjectConfig* model,
                                                  bool is_keras_2) {
  return NumberedWeights(objects, is_keras_2).label(model);
}

}  // namespace tensorkeep::keras
