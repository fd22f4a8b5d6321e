#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>

#include "checkpoint/open_checkpoint.h"
#include "tools/common/object_names.h"
#include "tools/common/stored_state.h"

namespace tensorkeep {
namespace {

using train::NodeId;
using train::ObjectGraph;
using train::ObjectNode;

constexpr std::string_view kKerasAverages = "_model_variables_moving_average";

/// Gives purposes to the tensors of a graph's nodes.
class GraphRoles {
 public:
  GraphRoles(const Reader& reader, StoredObjects& objects)
      : reader_(reader),
        graph_(objects.graph),
        places_(objects.places),
        purposes_(reader.tensors().size()),
        value_of_(objects.kinds.size()) {
    std::vector<ObjectKind> kinds = objects.kinds;
    for (const NodeId node : graph_.order().subspan(1)) {
      kinds[node] = kinds[node] == ObjectKind::kModel ? kinds[graph_.origin(node).value().parent] : kinds[node];
    }
    for (std::size_t tensor = 0; tensor < places_.size(); ++tensor) {
      if (const std::optional<ObjectPlace>& place = places_[tensor]) {
        judge(tensor, *place, kinds[place->node]);
      }
    }
    find_copies();
    for (const NodeId node : graph_.order()) {
      find_recorded_slots(node);
      if (objects.kinds[node] == ObjectKind::kOptimizer) {
        find_keras_slots(node);
        find_torch_slots(node);
      }
    }
  }

  std::vector<Purpose> release() && { return std::move(purposes_); }

 private:
  ObjectPlace& place_of(std::size_t tensor) const { return places_[tensor].value(); }

  void judge(std::size_t tensor, const ObjectPlace& place, ObjectKind kind) {
    Purpose& purpose = purposes_[tensor];
    purpose.is_structure = place.tail.ends_with("_JSON");
    if (!place.in_model) {
      purpose.role = Role::kOptimizer;
      purpose.is_training_state = true;
      purpose.is_counter = kind != ObjectKind::kOptimizer && kind != ObjectKind::kModel;
    } else if (purpose.is_structure) {
      purpose.role = Role::kOther;
    }
    if (!place.tail.empty()) {
      return;
    }
    value_of_[place.node] = tensor;
    if (place.in_model) {
      if (const auto [entry, is_new] = weight_called_.emplace(place.own_name, tensor); !is_new) {
        entry->second.reset();
      }
    }
  }

  /// Some releases of Keras 3 export each weight twice: as the model lists it, and under `_all_variables` as the
  /// serving function captured it. A copy has the name of its weight, and its checksum too.
  void find_copies() {
    if (!graph_.child(0, "_all_variables")) {
      return;
    }
    using Likeness = std::tuple<std::string, Shape, std::optional<std::uint32_t>>;
    std::map<Likeness, std::vector<std::size_t>> originals;
    std::vector<std::pair<std::size_t, Likeness>> captured;
    for (const std::optional<std::size_t> tensor : value_of_) {
      if (!tensor) {
        continue;
      }
      const ObjectPlace& place = place_of(*tensor);
      Likeness likeness{without_numbering(place.own_name), reader_.tensors()[*tensor].shape, checksum_of(*tensor)};
      if (place.route.starts_with("_all_variables/")) {
        captured.emplace_back(*tensor, std::move(likeness));
      } else {
        original_called_.emplace(std::pair(place.own_name, std::get<2>(likeness)), *tensor);
        originals[std::move(likeness)].push_back(*tensor);
      }
    }
    for (const auto& [copy, likeness] : captured) {
      if (const auto found = originals.find(likeness); found != originals.end()) {
        const auto [first, last] = original_called_.equal_range({place_of(copy).own_name, std::get<2>(likeness)});
        purposes_[copy] = {.role = Role::kOther, .is_copy = true};
        if (found->second.size() == 1) {
          purposes_[copy].weight = found->second[0];
        } else if (first != last && std::next(first) == last) {
          purposes_[copy].weight = first->second;
        }
      }
    }
  }

  std::optional<std::uint32_t> checksum_of(std::size_t tensor) const {
    try {
      const std::span<const format::Piece> pieces = OpenCheckpoint::of(reader_).source().catalogue().pieces(tensor);
      return pieces.size() == 1 ? pieces[0].checksums.whole : std::nullopt;
    } catch (const Error&) {
      // An unreadable entry has none.
      return std::nullopt;
    }
  }

  void add_slot(NodeId node, std::optional<std::size_t> weight, std::string_view part, bool is_average) {
    const std::optional<std::size_t> slot = value_of_[node];
    if (!slot || place_of(*slot).in_model) {
      return;
    }
    Purpose& purpose = purposes_[*slot];
    purpose.role = is_average ? Role::kMovingAverage : purpose.role;
    if (weight && weight != slot &&
        (!is_average || reader_.tensors()[*slot].shape == reader_.tensors()[*weight].shape)) {
      purpose.weight = weight;
      place_of(*slot).part = part;
    }
  }

  void find_recorded_slots(NodeId optimizer) {
    for (const ObjectNode::Slot& slot : graph_.nodes()[optimizer].slots) {
      add_slot(slot.node, value_of_[slot.variable], slot.name,
               slot.name == "average" || slot.name == "ExponentialMovingAverage");
    }
  }

  /// PyTorch keeps the slots of its parameter number N in `state/N`.
  void find_torch_slots(NodeId optimizer) {
    const std::vector<ObjectNode::Attribute>& attributes = graph_.nodes()[optimizer].attributes;
    const std::optional<NodeId> states = graph_.child(optimizer, "state");
    if (!states || attributes.empty() || attributes[0].name != kStateJson) {
      return;
    }
    const std::vector<std::string> paths = parameters_of_stored_state(reader_, attributes[0].key);
    for (std::size_t position = 0; position < paths.size(); ++position) {
      const std::optional<NodeId> state = graph_.child(*states, std::to_string(position));
      const std::optional<NodeId> parameter = graph_.find(paths[position]);
      for (std::size_t edge = 0; state && parameter && edge < graph_.nodes()[*state].children.size(); ++edge) {
        const ObjectNode::Child& slot = graph_.nodes()[*state].children[edge];
        add_slot(slot.node, value_of_[*parameter], slot.name, false);
      }
    }
  }

  /// Keras' newer optimizers keep each kind of slot in a list, and record nothing about them.
  void find_keras_slots(NodeId optimizer) {
    const std::optional<NodeId> weights = graph_.child(optimizer, kTrainedWeights);
    for (const ObjectNode::Child& list : graph_.nodes()[optimizer].children) {
      if (list.name == kTrainedWeights || list.name == "_variables" || !graph_.child(optimizer, "_variables")) {
        continue;
      }
      for (const ObjectNode::Child& slot : graph_.nodes()[list.node].children) {
        if (const std::optional<std::size_t> value = value_of_[slot.node]) {
          const std::string& name = place_of(*value).own_name;
          add_slot(slot.node, weights ? weight_listed(*weights, slot.name, name) : weight_named_in(name), list.name,
                   list.name == kKerasAverages);
        }
      }
    }
  }

  /// Keras 3 lists the weights in the order of their slots, and calls a slot "adam/dense_kernel_momentum".
  std::optional<std::size_t> weight_listed(NodeId weights, std::string_view position, std::string_view slot) const {
    const std::optional<NodeId> node = graph_.child(weights, position);
    const std::optional<std::size_t> weight = node ? value_of_[*node] : std::nullopt;
    if (!weight) {
      return std::nullopt;
    }
    std::string flattened = place_of(*weight).own_name;
    std::ranges::replace(flattened, '/', '_');
    return slot.find(flattened) != std::string_view::npos ? weight : std::nullopt;
  }

  /// Keras 2 calls a slot "Adam/m/dense/kernel", of which the optimizer's name may be missing.
  std::optional<std::size_t> weight_named_in(std::string_view slot) const {
    constexpr int kMostScopes = 8;
    for (int scopes = 0; scopes < kMostScopes && slot.find('/') != std::string_view::npos; ++scopes) {
      slot.remove_prefix(slot.find('/') + 1);
      if (const auto found = weight_called_.find(slot); found != weight_called_.end()) {
        return found->second;
      }
    }
    return std::nullopt;
  }

  const Reader& reader_;
  const ObjectGraph& graph_;
  std::vector<std::optional<ObjectPlace>>& places_;
  std::vector<Purpose> purposes_;
  /// For each node that is a variable, its tensor.
  std::vector<std::optional<std::size_t>> value_of_;
  /// Nothing for a name that several weights share.
  std::unordered_map<std::string_view, std::optional<std::size_t>> weight_called_;
  /// By own name and checksum, the tensors that a copy may repeat.
  std::multimap<std::pair<std::string, std::optional<std::uint32_t>>, std::size_t> original_called_;
};

}  // namespace

std::vector<Purpose> find_purposes_in_graph(const Reader& reader, StoredObjects& objects) {
  return GraphRoles(reader, objects).release();
}

}  // namespace tensorkeep
