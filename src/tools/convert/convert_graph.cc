#include <fmt/core.h>

#include <algorithm>

#include "codec/object_graph.h"
#include "core/errors.h"
#include "core/text.h"
#include "tools/convert/convert_plan.h"
#include "tools/graph/graph_surgery.h"

namespace tensorkeep {
namespace {

using train::NodeId;
using train::ObjectGraph;
using train::ObjectNode;

/// The path of the object that is to hold a tensor which was renamed to `name`, be that a path or a key.
std::string path_for_new_name(std::string_view name, const std::string& tail) {
  std::string_view path = name.substr(0, name.rfind(format::kAttributesInfix));
  const std::string attribute = tail.empty() ? std::string(train::kVariableValue) : tail;
  const bool is_key = path.size() < name.size();
  if (is_key ? name.substr(path.size() + format::kAttributesInfix.size()) != attribute
             : !tail.empty() && !name.ends_with("/" + tail)) {
    throw InvalidArgumentError(fmt::format("its new name {} must still end in {}, by which TensorFlow restores it",
                                           quote(name), quote(attribute)));
  }
  path.remove_suffix(is_key || tail.empty() ? 0 : tail.size() + 1);
  std::string escaped;
  for (const std::string_view step : split_at(path, '/')) {
    if (step.empty()) {
      throw InvalidArgumentError(fmt::format("its new name {} has an empty step, so it is not a path", quote(name)));
    }
    escaped.append(escaped.empty() ? "" : "/").append(format::escape_name(format::unescape_name(step)));
  }
  return escaped;
}

class GraphConverter {
 public:
  GraphConverter(ConvertPlan& plan, const StoredObjects& objects, bool strip_optimizer)
      : plan_(plan),
        stored_(objects.graph),
        graph_(strip_optimizer ? objects.model : objects.graph),
        is_kept_(plan.reader.tensors().size()) {}

  std::optional<std::string> run() {
    for (ConvertOutput& output : plan_.outputs) {
      with_context([&] { return (output.tensor ? "tensor " : "") + plan_.quoted(output); },
                   [&] { note_output(output); });
    }
    note_removals();
    if (new_path_.empty() && changes_.removed_attributes.empty() && changes_.new_variables.empty() &&
        !plan_.scope.is_subgraph && graph_.nodes() == stored_.nodes()) {
      return std::nullopt;
    }
    const ObjectGraph edited = apply_graph_changes(graph_, changes_);
    std::vector<ObjectNode> nodes = edited.nodes();
    for (const NodeId node : edited.order()) {
      for (ObjectNode::Attribute& attribute : nodes[node].attributes) {
        attribute.key = key_for(edited, node, attribute);
      }
    }
    name_outputs(edited);
    return format::encode_object_graph(renumbered(std::move(nodes)));
  }

 private:
  const ObjectPlace* place_of(const ConvertOutput& output) const {
    return output.tensor ? plan_.tensors.place(*output.tensor) : nullptr;
  }

  void note_output(ConvertOutput& output) {
    const ObjectPlace* place = place_of(output);
    const auto has_saver = [](const ObjectNode& node) { return node.registered_saver.has_value(); };
    if (place == nullptr && output.tensor) {
      if (output.is_renamed && std::ranges::any_of(stored_.nodes(), has_saver)) {
        throw InvalidArgumentError("it cannot be renamed: the program's own saver may look for it by this name");
      }
      return;
    }
    if (place == nullptr || !output.is_sole) {
      const std::string& path = changes_.new_variables.emplace_back(path_for_new_name(output.written.name, ""));
      new_path_.emplace(graph_.nodes().size() + changes_.new_variables.size() - 1, path);
      output.written.name = format::attribute_key(path, train::kVariableValue);
      return;
    }
    is_kept_[output.tensor.value()] = true;
    if (!place->is_slot) {
      note_path(*place, output.is_renamed ? path_for_new_name(output.written.name, place->tail) : place->node_path);
    }
    output.written.name = plan_.reader.tensors()[output.tensor.value()].name;
  }

  void note_path(const ObjectPlace& place, const std::string& path) {
    if (changes_.paths.emplace(place.node_path, path).first->second != path) {
      throw InvalidArgumentError(
          fmt::format("all tensors of the object {} must be renamed alike", quote(place.node_path)));
    }
    if (path != place.node_path) {
      if (place.node == 0) {
        throw InvalidArgumentError("it belongs to the root, which has no path to change");
      }
      new_path_.emplace(place.node, path);
    }
  }

  void note_removals() {
    std::map<std::pair<NodeId, std::size_t>, bool> stays;
    for (std::size_t tensor = 0; tensor < is_kept_.size(); ++tensor) {
      const ObjectPlace* place = plan_.tensors.place(tensor);
      if (place == nullptr) {
        continue;
      }
      const auto [entry, is_new] = stays.emplace(std::pair(place->node, place->attribute), is_kept_[tensor]);
      if (entry->second != is_kept_[tensor]) {
        throw InvalidArgumentError(
            fmt::format("the object {} needs all of its tensors, or none", quote(place->node_path)));
      }
      if (is_new && !is_kept_[tensor]) {
        changes_.removed_attributes.push_back(entry->first);
      }
    }
  }

  /// Keys are only looked up, so one may stay as long as it is true.
  std::string key_for(const ObjectGraph& edited, NodeId node, const ObjectNode::Attribute& attribute) const {
    if (const auto renamed = new_path_.find(node); renamed != new_path_.end()) {
      return format::attribute_key(renamed->second, attribute.name);
    }
    const std::string_view path =
        std::string_view(attribute.key).substr(0, attribute.key.rfind(format::kAttributesInfix));
    return edited.find(path) == node ? attribute.key : format::attribute_key(edited.path(node), attribute.name);
  }

  void name_outputs(const ObjectGraph& edited) {
    for (ConvertOutput& output : plan_.outputs) {
      const ObjectPlace* place = place_of(output);
      if (place == nullptr || !output.is_sole) {
        continue;
      }
      if (place->node != 0 && !edited.origin(place->node)) {
        plan_.left_out.push_back({output.written.sources[0], "is a slot of a variable that is gone"});
        output.value = nullptr;
        continue;
      }
      const ObjectNode::Attribute& old = stored_.nodes()[place->node].attributes[place->attribute];
      output.written.name.replace(0, old.key.size(), key_for(edited, place->node, old));
    }
    std::erase_if(plan_.outputs, [](const ConvertOutput& output) { return !output.value; });
  }

  ConvertPlan& plan_;
  const ObjectGraph& stored_;
  const ObjectGraph& graph_;
  /// For each tensor of the source, whether its object keeps it.
  std::vector<bool> is_kept_;
  GraphChanges changes_;
  std::map<NodeId, std::string> new_path_;
};

}  // namespace

std::optional<std::string> edit_object_graph(ConvertPlan& plan, bool strip_optimizer) {
  return with_context([&] { return plan.reader.path(); },
                      [&] { return GraphConverter(plan, *plan.tensors.objects(), strip_optimizer).run(); });
}

}  // namespace tensorkeep
