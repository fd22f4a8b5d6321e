#include <algorithm>
#include <unordered_map>

#include "formats/keras/keras_labels.h"
#include "storage/paths.h"

namespace tensorkeep::keras {
namespace {

/// A list that is too long for one attribute is stored as `name0`, `name1` and so on.
std::vector<std::string> listed_in(const hdf5::Object& group, const std::string& name) {
  if (const auto whole = group.texts.find(name); whole != group.texts.end()) {
    return whole->second;
  }
  std::vector<std::string> list;
  for (int part = 0;; ++part) {
    const auto found = group.texts.find(name + std::to_string(part));
    if (found == group.texts.end()) {
      return list;
    }
    list.insert(list.end(), found->second.begin(), found->second.end());
  }
}

/// "dense/kernel:0" names the tensor that the variable "dense/kernel" yields.
std::string variable_name(std::string_view weight) {
  return std::string(weight.ends_with(":0") ? weight.substr(0, weight.size() - 2) : weight);
}

class ListedWeights {
 public:
  ListedWeights(std::span<const hdf5::Object> objects, const ObjectConfig* model) {
    for (const hdf5::Object& object : objects) {
      if (object.array) {
        tensors_.emplace(object.path, annotations_.labels.size());
        annotations_.labels.emplace_back();
      } else {
        groups_.emplace(object.path, &object);
      }
    }
    if (model != nullptr) {
      note_classes(*model);
    }
  }

  std::optional<Annotations> label() && {
    const std::string root = groups_.contains("model_weights") ? "model_weights" : "";
    std::vector<std::string> layers = listed_in(*groups_.at(root), "layer_names");
    if (layers.empty()) {
      return std::nullopt;
    }
    layers.emplace_back("top_level_model_weights");
    for (const std::string& layer : layers) {
      label_layer(join_path(root, layer), layer);
    }
    label_optimizer();
    annotations_.layers_are_ordered = true;
    return std::move(annotations_);
  }

 private:
  void note_classes(const ObjectConfig& object) {
    if (const auto [entry, is_new] = classes_.emplace(object.name, object.class_name);
        !is_new && entry->second != object.class_name) {
      entry->second = "";
    }
    for (const ObjectConfig& child : object.children) {
      note_classes(child);
    }
  }

  void label_layer(const std::string& path, const std::string& layer) {
    const auto group = groups_.extract(path);
    const std::size_t earlier_layers = annotations_.layers.size();
    for (const std::string& weight : group ? listed_in(*group.mapped(), "weight_names") : std::vector<std::string>()) {
      const auto tensor = tensors_.find(join_path(path, weight));
      if (tensor == tensors_.end()) {
        continue;
      }
      // Keras 1, and Keras on Theano, name a weight without its layer.
      const std::string name = variable_name(weight.find('/') == std::string::npos ? join_path(layer, weight) : weight);
      annotations_.labels[tensor->second].readable = name;
      const std::string owner = folder_of(name);
      if (annotations_.layers.size() == earlier_layers || annotations_.layers.back().name != owner) {
        const auto known = classes_.find(base_name(owner));
        annotations_.layers.push_back({owner, known == classes_.end() ? "" : std::string(known->second), {}, {layer}});
      }
      annotations_.layers.back().tensors.push_back(tensor->second);
    }
  }

  void label_optimizer() {
    constexpr std::string_view kGroup = "optimizer_weights/";
    // How Keras 2 and Keras 3 name the moving average of each weight, after the optimizer's own name.
    std::unordered_map<std::string, std::size_t> averaged;
    for (const Annotations::Layer& layer : annotations_.layers) {
      for (const std::size_t weight : layer.tensors) {
        std::string name = annotations_.labels[weight].readable;
        averaged.emplace("average/" + name, weight);
        std::ranges::replace(name, '/', '_');
        averaged.emplace(name + "_average", weight);
      }
    }
    for (const auto& [path, tensor] : tensors_) {
      if (!path.starts_with(kGroup)) {
        continue;
      }
      Annotations::Label& label = annotations_.labels[tensor];
      label = {variable_name(path.substr(kGroup.size())), Annotations::Purpose::kOptimizer};
      const std::size_t slash = label.readable.find('/');
      if (slash == std::string::npos) {
        label.readable.insert(0, "optimizer/");
      } else if (const auto weight = averaged.find(label.readable.substr(slash + 1)); weight != averaged.end()) {
        label.purpose = Annotations::Purpose::kMovingAverage;
        label.average_of = weight->second;
      }
    }
  }

  Annotations annotations_;
  std::unordered_map<std::string_view, std::size_t> tensors_;
  /// Those that have not been labelled yet.
  std::unordered_map<std::string_view, const hdf5::Object*> groups_;
  /// By the layer's name; empty where layers of different classes share it.
  std::unordered_map<std::string_view, std::string_view> classes_;
};

}  // namespace

std::optional<Annotations> label_listed_weights(std::span<const hdf5::Object> objects, const ObjectConfig* model) {
  return objects.empty() || objects[0].array ? std::nullopt : ListedWeights(objects, model).label();
}

}  // namespace tensorkeep::keras
