#include "objects/exclusions.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include "core/text.h"
#include "tensorkeep/error.h"

namespace tensorkeep::train {
namespace {

/// By node, whether the root leads to it without passing a node that is `barred`.
std::vector<bool> reachable_around(const std::vector<ObjectNode>& nodes, const std::vector<bool>& barred) {
  std::vector<bool> reached(nodes.size());
  std::vector<NodeId> queue = {0};
  reached[0] = true;
  for (std::size_t next = 0; next < queue.size(); ++next) {
    for (const ObjectNode::Child& child : nodes[queue[next]].children) {
      if (!barred[child.node] && !reached[child.node]) {
        reached[child.node] = true;
        queue.push_back(child.node);
      }
    }
  }
  for (const NodeId optimizer : queue) {
    for (const ObjectNode::Slot& slot : nodes[optimizer].slots) {
      if (reached[slot.variable] && !barred[slot.node]) {
        reached[slot.node] = true;
      }
    }
  }
  return reached;
}

}  // namespace

Exclusions::Exclusions(const std::vector<std::string>& patterns) {
  // Names are bytes, and need not be UTF-8.
  RE2::Options options(RE2::Latin1);
  options.set_log_errors(false);
  options.set_dot_nl(true);
  for (const std::string& pattern : patterns) {
    const RE2& expression = *patterns_.emplace_back(Pattern{std::make_shared<RE2>(pattern, options)}).expression;
    if (!expression.ok()) {
      throw InvalidArgumentError(
          fmt::format("exclude: {} is not a regular expression: {}", quote(pattern), expression.error()));
    }
  }
}

bool Exclusions::matches(std::string_view name) const {
  bool any = false;
  for (const Pattern& pattern : patterns_) {
    if (RE2::FullMatch({name.data(), name.size()}, *pattern.expression)) {
      any = pattern.has_matched = true;
    }
  }
  return any;
}

std::vector<bool> Exclusions::left_out_of(const ObjectGraph& graph, std::vector<bool> left_out) const {
  const std::vector<ObjectNode>& nodes = graph.nodes();
  left_out.resize(nodes.size());
  if (empty()) {
    return left_out;
  }
  std::vector<std::string> paths(nodes.size());
  for (const NodeId id : graph.order()) {
    if (const auto& origin = graph.origin(id); origin && !origin->is_slot) {
      paths[id] = plain_path(paths[origin->parent], nodes[origin->parent].children[origin->edge].name);
    }
    for (const ObjectNode::Child& child : nodes[id].children) {
      left_out[child.node] = matches(plain_path(paths[id], child.name)) || left_out[child.node];
    }
    for (const ObjectNode::Attribute& attribute : nodes[id].attributes) {
      left_out[id] = matches(attribute.key) || left_out[id];
    }
  }
  left_out = reachable_around(nodes, left_out);
  left_out.flip();
  return left_out;
}

std::vector<std::string> Exclusions::idle_patterns() const {
  std::vector<std::string> idle;
  for (const Pattern& pattern : patterns_) {
    if (!pattern.has_matched) {
      idle.push_back(pattern.expression->pattern());
    }
  }
  return idle;
}

std::string plain_path(const std::string& parent, std::string_view edge) {
  return parent.empty() ? std::string(edge) : fmt::format("{}/{}", parent, edge);
}

}  // namespace tensorkeep::train
