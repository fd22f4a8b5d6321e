#include "objects/live_objects.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "codec/object_graph.h"
#include "core/errors.h"
#include "core/text.h"

namespace tensorkeep::train {
namespace {

class Traverser {
 public:
  Traverser(LiveObjects& objects, Purpose purpose) : objects_(objects), purpose_(purpose) {}

  Traversal run(Handle start, bool skip_slots) && {
    add_node(start);
    for (NodeId id = 0; id < result_.nodes.size(); ++id) {
      at_node(id, [&] { expand(id); });
    }
    ordinary_nodes_ = result_.nodes.size();
    if (!skip_slots) {
      for (auto& [optimizer, slots] : optimizers_) {
        add_slots(optimizer, slots);
      }
    }
    format::mark_checkpoint_values(result_.nodes);
    return std::move(result_);
  }

 private:
  static constexpr NodeId kUnseen = SIZE_MAX;

  template <typename Action>
  void at_node(NodeId id, const Action& action) {
    with_context([&] { return object_text(ObjectGraph(result_.nodes), id); }, action);
  }

  NodeId id_of(Handle handle) const { return handle < ids_.size() ? ids_[handle] : kUnseen; }

  NodeId add_node(Handle handle) {
    ids_.resize(std::max(ids_.size(), handle + 1), kUnseen);
    ids_[handle] = result_.nodes.size();
    result_.nodes.emplace_back();
    result_.handles.push_back(handle);
    result_.values.emplace_back();
    return ids_[handle];
  }

  /// Records the values of a node, and returns the rest.
  LiveObject describe(NodeId id) {
    const Handle handle = result_.handles[id];
    const Handle stand_in = objects_.stand_in(handle);
    LiveObject object = objects_.describe(handle, stand_in == handle ? purpose_ : Purpose::kList, {});
    result_.values[id] =
        stand_in == handle ? std::move(object.values) : objects_.describe(stand_in, purpose_, {}).values;
    std::vector<ObjectNode::Attribute>& attributes = result_.nodes[id].attributes;
    for (const LiveValue& value : result_.values[id]) {
      if (attributes.empty() || attributes.back().name != value.attribute) {
        attributes.push_back({value.attribute, value.full_name});
      }
    }
    return object;
  }

  void expand(NodeId id) {
    LiveObject object = describe(id);
    require_distinct_names(object.children);
    result_.nodes[id].children.reserve(object.children.size());
    for (LiveEdge& edge : object.children) {
      const NodeId child = id_of(edge.child) == kUnseen ? add_node(edge.child) : id_of(edge.child);
      result_.nodes[id].children.push_back({std::move(edge.name), child});
    }
    if (!object.slots.empty()) {
      optimizers_.emplace_back(id, std::move(object.slots));
    }
  }

  void require_distinct_names(const std::vector<LiveEdge>& edges) {
    names_.clear();
    for (const LiveEdge& edge : edges) {
      names_.push_back(edge.name);
    }
    std::ranges::sort(names_);
    if (const auto repeat = std::ranges::adjacent_find(names_); repeat != names_.end()) {
      throw InvalidArgumentError(fmt::format("it has two different children called {}", quote(*repeat)));
    }
  }

  void add_slots(NodeId optimizer, std::vector<LiveSlot>& slots) {
    std::erase_if(slots, [&](const LiveSlot& slot) { return id_of(slot.variable) >= ordinary_nodes_; });
    std::ranges::sort(
        slots, {}, [&](const LiveSlot& slot) { return std::pair(std::string_view(slot.name), id_of(slot.variable)); });
    for (const LiveSlot& slot : slots) {
      const NodeId known = id_of(slot.slot);
      if (known != kUnseen) {
        const ObjectGraph graph(result_.nodes);
        throw UnsupportedError(fmt::format("the slot {} of {} is also {}, but a slot can have only the one place",
                                           quote(slot.name), object_text(graph, id_of(slot.variable)),
                                           object_text(graph, known)));
      }
      const NodeId id = add_node(slot.slot);
      result_.nodes[optimizer].slots.push_back({id_of(slot.variable), slot.name, id});
      at_node(id, [&] {
        if (!describe(id).children.empty()) {
          throw UnsupportedError("a slot cannot have children of its own");
        }
      });
    }
  }

  LiveObjects& objects_;
  Purpose purpose_;
  Traversal result_;
  /// By handle.
  std::vector<NodeId> ids_;
  std::size_t ordinary_nodes_ = 0;
  std::vector<std::pair<NodeId, std::vector<LiveSlot>>> optimizers_;
  std::vector<std::string_view> names_;
};

}  // namespace

Traversal traverse(LiveObjects& objects, Purpose purpose, Handle start, bool skip_slots) {
  return Traverser(objects, purpose).run(start, skip_slots);
}

std::vector<ObjectNode> with_keys(std::vector<ObjectNode> nodes) {
  return format::with_derived_keys(ObjectGraph(std::move(nodes)));
}

const ObjectNode::Attribute* find_attribute(const ObjectNode& node, std::string_view name) {
  const auto found = std::ranges::find(node.attributes, name, &ObjectNode::Attribute::name);
  return found == node.attributes.end() ? nullptr : &*found;
}

std::string key_of(const ObjectNode::Attribute& attribute, const LiveValue& value) {
  return attribute.key + format::escape_name(value.suffix);
}

std::string object_text(const ObjectGraph& graph, NodeId node) {
  return node == 0 ? "the root object" : "object " + quote(graph.path(node));
}

}  // namespace tensorkeep::train
