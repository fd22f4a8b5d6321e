#include "tools/port/weight_groups.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "checkpoint/open_checkpoint.h"
#include "core/integers.h"
#include "core/text.h"

namespace tensorkeep::port {
namespace {

/// "a/b/kernel:0" gives "a/b" and "kernel". Keras 3 calls the attribute of some variables "_kernel".
std::pair<std::string, std::string> scope_and_variable(std::string_view name) {
  name.remove_suffix(name.ends_with(":0") ? 2 : 0);
  const std::size_t slash = name.rfind('/');
  std::string_view variable = name.substr(slash + 1);
  variable.remove_prefix(variable.starts_with('_') ? 1 : 0);
  return {std::string(slash == std::string_view::npos ? "" : name.substr(0, slash)), std::string(variable)};
}

/// The first step of a scope that is not the default name of a Sequential model.
std::string_view outermost_scope(const WeightGroup& group) {
  for (const std::string_view step : split_at(group.scope, '/')) {
    if (without_numbering(step) != "sequential") {
      return step;
    }
  }
  return "";
}

/// A list of all variables follows the layers of a functional or a Sequential model in an order in which data flows,
/// and those of any other class in the order in which they were declared. The latter put their own name before those
/// of their layers, so neighbours with the same outermost scope share a position. So do those with the same holders,
/// since an `.h5` file lists the frozen weights of a nested model last.
void number_listed_groups(std::vector<WeightGroup>& groups) {
  std::int64_t position = 0;
  for (std::size_t index = 0; index < groups.size(); ++index) {
    const WeightGroup& previous = groups[index == 0 ? 0 : index - 1];
    const bool shares_holders = !previous.holders.empty() && previous.holders == groups[index].holders;
    position += shares_holders || outermost_scope(previous) == outermost_scope(groups[index]) ? 0 : 1;
    groups[index].position = {position};
  }
}

/// Functional and Sequential models number their layers in an order in which data flows. The first `shared` steps of
/// the route lead to the model.
std::vector<std::int64_t> position_on_route(std::span<const std::string_view> steps, std::size_t shared) {
  constexpr std::string_view kKeras2Layer = "layer_with_weights-";
  std::vector<std::int64_t> position;
  for (std::size_t at = 0; at < steps.size(); ++at) {
    std::optional<std::int64_t> index;
    if (steps[at].starts_with(kKeras2Layer)) {
      index = parse_integer<std::int64_t>(steps[at].substr(kKeras2Layer.size()));
    } else if (steps[at] == "_operations" && at + 1 < steps.size()) {
      index = parse_integer<std::int64_t>(steps[++at]);
    }
    if (index) {
      position.push_back(*index);
    } else if (at >= shared && steps[at] != "_functional") {
      break;
    }
  }
  return position;
}

void number_routed_groups(std::vector<WeightGroup>& groups) {
  const std::vector<std::string_view> first = split_at(groups.at(0).route, '/');
  std::size_t shared = first.size();
  for (const WeightGroup& group : groups) {
    const auto differs = std::ranges::mismatch(first, split_at(group.route, '/')).in1;
    shared = std::min<std::size_t>(shared, differs - first.begin());
  }
  for (WeightGroup& group : groups) {
    group.position = position_on_route(split_at(group.route, '/'), shared);
  }
  std::ranges::stable_sort(groups, {}, &WeightGroup::position);
}

class GroupCollector {
 public:
  explicit GroupCollector(const Description& tensors) : tensors_(tensors) {}

  /// Tensors with the same `identity` are of one object, until one of its variables comes a second time.
  WeightGroup& add(std::size_t tensor, const std::string& identity, std::string_view own_name) {
    auto [scope, variable] = scope_and_variable(own_name);
    const int repeat = repeats_[{identity, variable}]++;
    const auto [entry, is_new] = index_.emplace(std::pair(identity, repeat), groups.size());
    if (is_new) {
      groups.push_back({std::move(scope)});
    }
    WeightGroup& group = groups[entry->second];
    group.variables.emplace_back(std::move(variable), Weight{tensors_.name(tensor), tensors_.info(tensor).shape});
    return group;
  }

  std::vector<WeightGroup> groups;

 private:
  const Description& tensors_;
  std::map<std::pair<std::string, int>, std::size_t> index_;
  std::map<std::pair<std::string, std::string>, int> repeats_;
};

std::vector<WeightGroup> groups_of_objects(const Description& tensors) {
  // By the length and then the text of their routes, the members of a list are in its order.
  std::vector<std::tuple<std::size_t, std::string, std::size_t>> members;
  for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    if (tensors.is_weight(tensor)) {
      const std::string route = tensors.place(tensor) != nullptr ? tensors.place(tensor)->route : tensors.name(tensor);
      members.emplace_back(route.size(), route, tensor);
    }
  }
  std::ranges::sort(members);
  GroupCollector collector(tensors);
  bool is_one_list = true;
  for (const auto& [length, route, tensor] : members) {
    const ObjectPlace* place = tensors.place(tensor);
    const auto [parent, edge] = scope_and_variable(unescaped_path(route));
    const std::string own = place == nullptr ? "" : place->own_name;
    const bool has_scope = own.find('/') != std::string::npos;
    const bool is_listed = has_scope && (place->is_listed || parse_integer<std::int64_t>(edge));
    is_one_list = is_one_list && is_listed && parent == "variables";
    WeightGroup& group = collector.add(tensor, is_listed ? scope_and_variable(own).first : parent,
                                       has_scope ? own : unescaped_path(route));
    group.route = is_listed ? "" : parent;
  }
  if (is_one_list) {
    number_listed_groups(collector.groups);
  } else {
    number_routed_groups(collector.groups);
  }
  return std::move(collector.groups);
}

std::vector<WeightGroup> groups_of_layers(const Description& tensors, const Annotations& annotations) {
  GroupCollector collector(tensors);
  for (const Annotations::Layer& layer : annotations.layers) {
    std::string identity;
    for (const std::string& holder : layer.holders) {
      identity += holder + '\n';
    }
    for (const std::size_t tensor : layer.tensors) {
      // Where a name is not unique, the readable one is the key, which ends in the variable's name or number.
      const std::string variable = scope_and_variable(tensors.name(tensor)).second;
      if (tensors.is_weight(tensor)) {
        WeightGroup& group = collector.add(tensor, identity + layer.name, layer.name + '/' + variable);
        group.holders = layer.holders;
        // Keras 3 keeps the variables of each object in a group of their own.
        group.route = scope_and_variable(tensors.info(tensor).name).first;
        group.route.resize(group.route.size() - (group.route.ends_with("/vars") ? 5 : 0));
      }
    }
  }
  if (annotations.layers_are_ordered) {
    number_listed_groups(collector.groups);
  }
  return std::move(collector.groups);
}

}  // namespace

std::vector<WeightGroup> find_weight_groups(const Description& tensors) {
  const Annotations* annotations = OpenCheckpoint::of(tensors.reader()).source().annotations();
  if (tensors.objects() != nullptr) {
    return groups_of_objects(tensors);
  }
  if (annotations != nullptr && !annotations->layers.empty()) {
    return groups_of_layers(tensors, *annotations);
  }
  GroupCollector collector(tensors);
  for (std::size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    if (tensors.is_weight(tensor)) {
      collector.add(tensor, scope_and_variable(tensors.name(tensor)).first, tensors.name(tensor));
    }
  }
  return std::move(collector.groups);
}

}  // namespace tensorkeep::port
