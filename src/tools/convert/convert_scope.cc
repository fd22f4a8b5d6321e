#include "tools/convert/convert_scope.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"

namespace tensorkeep {
namespace {

/// The graph as it would have been stored with `top` as its root.
train::ObjectGraph rooted_at(const train::ObjectGraph& graph, train::NodeId top) {
  std::vector<train::ObjectNode> nodes = graph.nodes();
  nodes[0] = std::exchange(nodes[top], {});
  for (train::ObjectNode& node : nodes) {
    std::erase_if(node.children, [](const train::ObjectNode::Child& child) { return child.node == 0; });
    for (train::ObjectNode::Child& child : node.children) {
      child.node = child.node == top ? 0 : child.node;
    }
  }
  return train::ObjectGraph(std::move(nodes));
}

ConvertScope scope_of_object(const Description& whole, train::NodeId top, bool keeps_graph) {
  ConvertScope scope{Description(whole.reader(), rooted_at(whole.objects()->graph, top)), {}, true, true};
  for (std::size_t tensor = 0; tensor < whole.size(); ++tensor) {
    const ObjectPlace* place = scope.tensors.place(tensor);
    // An optimizer within the object may also train weights that belong elsewhere.
    const bool belongs_elsewhere = place != nullptr && place->route.find(kTrainedWeights) != std::string::npos &&
                                   whole.place(tensor) != nullptr && !whole.place(tensor)->is_listed &&
                                   whole.is_weight(tensor);
    if ((place == nullptr || belongs_elsewhere) && whole.info(tensor).name != train::kObjectGraphKey) {
      continue;
    }
    scope.members.push_back({tensor});
    for (std::size_t tie = 0; place != nullptr && !keeps_graph && tie < place->tied_paths.size(); ++tie) {
      if (scope.tensors.name(tensor) != place->own_name || place->own_name.find('/') == std::string::npos) {
        scope.members.push_back({tensor, unescaped_path(place->tied_paths[tie])});
      }
    }
  }
  return scope;
}

/// A PyTorch module holds the tensors of its submodules itself, under names with dots.
std::vector<ConvertScope::Member> members_by_name(const Description& whole, const std::string& from) {
  std::vector<ConvertScope::Member> members;
  for (std::size_t tensor = 0; tensor < whole.size(); ++tensor) {
    std::vector<std::string> names = {whole.name(tensor)};
    if (const ObjectPlace* place = whole.place(tensor)) {
      std::ranges::transform(place->tied_paths, std::back_inserter(names), unescaped_path);
    }
    for (const std::string& name : names) {
      if (name.size() > from.size() + 1 && name.starts_with(from) &&
          (name[from.size()] == '/' || name[from.size()] == '.')) {
        members.push_back({tensor, name.substr(from.size() + 1)});
      }
    }
  }
  return members;
}

ConvertScope find_members(Description whole, const std::string& from, bool may_keep_graph) {
  const std::optional<train::NodeId> top =
      whole.objects() != nullptr ? whole.objects()->graph.find(from) : std::nullopt;
  if (from.empty() || top == 0) {
    ConvertScope scope{std::move(whole), std::vector<ConvertScope::Member>(), top.has_value()};
    scope.members.reserve(scope.tensors.size());
    for (std::size_t tensor = 0; tensor < scope.tensors.size(); ++tensor) {
      scope.members.push_back({tensor});
    }
    return scope;
  }
  if (const std::optional<std::size_t> tensor = whole.find(from); top && tensor) {
    throw InvalidArgumentError(fmt::format("{}: {} is one tensor and not an object that holds some; use --include",
                                           whole.reader().path(), quote(from)));
  }
  if (top) {
    return scope_of_object(whole, *top, may_keep_graph);
  }
  std::vector<ConvertScope::Member> members = members_by_name(whole, from);
  if (members.empty()) {
    whole.refuse_unknown_object(from);
  }
  return {std::move(whole), std::move(members)};
}

}  // namespace

ConvertScope find_scope(Description whole, std::string from, bool may_keep_graph) {
  std::vector<std::pair<std::size_t, std::size_t>> averages;
  for (std::size_t tensor = 0; tensor < whole.size(); ++tensor) {
    if (const Purpose& purpose = whole.purpose(tensor); purpose.role == Role::kMovingAverage && purpose.weight) {
      averages.emplace_back(*purpose.weight, tensor);
    }
  }
  ConvertScope scope = find_members(std::move(whole), from.erase(from.find_last_not_of('/') + 1), may_keep_graph);
  std::ranges::copy_if(averages, std::back_inserter(scope.averages), [&](const auto& pair) {
    return std::ranges::binary_search(scope.members, pair.first, {}, &ConvertScope::Member::tensor);
  });
  return scope;
}

}  // namespace tensorkeep
