#include "tools/port/keras_placement.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/port/keras_json.h"

namespace tensorkeep::port {
namespace {

struct ConfigLeaf {
  const nlohmann::json* entry;
  /// The names of the models that hold it, without the outermost, and then its own.
  std::vector<std::string> path;
};

using LeavesByName = std::multimap<std::string, ConfigLeaf, std::less<>>;

void collect_leaves(const nlohmann::json& layers, std::vector<std::string>& path, LeavesByName& leaves) {
  std::map<std::string, int> namesakes;
  for (const nlohmann::json& entry : layers) {
    const std::string class_name = entry.value("class_name", "");
    const int earlier = namesakes[class_name]++;
    path.push_back(layer_name_of(entry));
    if (const nlohmann::json* inner = sublayers_of(entry)) {
      collect_leaves(*inner, path, leaves);
    } else {
      leaves.emplace(path.back(), ConfigLeaf{&entry, path});
      // A class whose constructor takes no name has none in its config. See Annotations::Layer::holders.
      if (!setting_of(entry, "config").contains("name")) {
        path.back() = earlier == 0 ? '/' + class_name : fmt::format("/{}_{}", class_name, earlier);
        leaves.emplace(path.back(), ConfigLeaf{&entry, path});
      }
    }
    path.pop_back();
  }
}

/// The leaves called `name` whose path starts with `holders`.
std::vector<const ConfigLeaf*> leaves_within(const LeavesByName& leaves, std::string_view name,
                                             const std::vector<std::string>& holders) {
  std::vector<const ConfigLeaf*> found;
  for (auto [leaf, end] = leaves.equal_range(name); leaf != end; ++leaf) {
    if (std::ranges::mismatch(holders, leaf->second.path).in1 == holders.end()) {
      found.push_back(&leaf->second);
    }
  }
  return found;
}

/// The leaves whose name is the earliest run of steps in `scope`. A layer's own name may have several steps.
std::vector<const ConfigLeaf*> leaves_in_scope(const LeavesByName& leaves, std::string_view scope,
                                               const std::vector<std::string>& holders) {
  while (true) {
    for (std::size_t end = scope.size(); end != std::string_view::npos && end > 0; end = scope.rfind('/', end - 1)) {
      if (auto found = leaves_within(leaves, scope.substr(0, end), holders); !found.empty()) {
        return found;
      }
    }
    if (scope.find('/') == std::string_view::npos) {
      return {};
    }
    scope.remove_prefix(scope.find('/') + 1);
  }
}

}  // namespace

Placement place_layers(const nlohmann::json& model, const std::vector<Layer>& layers) {
  LeavesByName leaves;
  std::vector<std::string> path;
  collect_leaves(*sublayers_of(model), path, leaves);
  Placement placement;
  for (std::size_t index = 0; index < layers.size(); ++index) {
    const Layer& layer = layers[index];
    std::vector<const ConfigLeaf*> found;
    if (!layer.holders.empty()) {
      found = leaves_within(leaves, layer.holders.back(), layer.holders);
    }
    for (const std::string* scope : {&layer.name, &layer.other_names.back()}) {
      if (found.empty()) {
        found = leaves_in_scope(leaves, *scope, layer.holders);
      }
    }
    if (found.size() == 1) {
      placement[found[0]->entry].push_back(index);
    }
  }
  return placement;
}

}  // namespace tensorkeep::port
