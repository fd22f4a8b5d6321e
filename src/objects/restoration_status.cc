// What a Restoration can tell about its result: the report, the checks, and what still waits.

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "checkpoint/open_checkpoint.h"
#include "core/errors.h"
#include "core/text.h"
#include "objects/restoration.h"

namespace tensorkeep::train {
namespace {

/// "3 values ('a', 'b', 'c')", with at most a handful named.
std::string listed_values(const std::vector<std::string>& keys) {
  constexpr std::size_t kMostNamed = 5;
  std::string names;
  for (std::size_t index = 0; index < std::min(keys.size(), kMostNamed); ++index) {
    names += (index == 0 ? "" : ", ") + quote(keys[index]);
  }
  return fmt::format("{} ({}{})", counted(keys.size(), "value"), names, keys.size() > kMostNamed ? ", ..." : "");
}

/// Says what is left over on each side; empty if nothing is.
std::string leftovers_text(const std::vector<std::string>& missing, const std::vector<std::string>& unused) {
  std::string text = missing.empty() ? "" : fmt::format("it has nothing for {} of the program", listed_values(missing));
  if (!unused.empty()) {
    text += fmt::format("{}no object took {} from it", text.empty() ? "" : ", and ", listed_values(unused));
  }
  return text;
}

}  // namespace

bool Restoration::waits_at(Handle object) const {
  const auto match = matches_.find(object);
  if (!is_waiting() || match == matches_.end()) {
    return false;
  }
  if (!graph_) {
    return true;
  }
  const std::vector<ObjectNode>& nodes = graph_->nodes();
  return std::ranges::any_of(nodes[match->second.stored].children, [&](const ObjectNode::Child& child) {
    return !partners_[child.node] && !left_out_[child.node] && nodes[child.node].has_checkpoint_values.value_or(true);
  });
}

bool Restoration::is_superseded_by(const Restoration& later) const {
  std::unordered_set<std::string_view> keys;
  for (const StoredValue& value : later.values_) {
    keys.insert(value.key);
  }
  return std::ranges::all_of(values_, [&](const StoredValue& value) {
    return (graph_ && value.taken) || value.waived || keys.contains(value.key);
  });
}

std::vector<std::string> Restoration::missing(LiveObjects& objects, bool counter_too) const {
  Traversal live;
  objects.with_access([&] { live = traverse(objects, Purpose::kList, 0, skip_slots_); });
  std::vector<bool> left_out(live.nodes.size());
  if (!exclusions_.empty()) {
    for (NodeId id = 0; id < live.nodes.size(); ++id) {
      left_out[id] = excluded_.contains(live.handles[id]);
    }
    left_out = exclusions_.left_out_of(ObjectGraph(with_keys(live.nodes)), std::move(left_out));
  }
  // Only what is missing gets a key: spelling them all out would cost more than the rest of the check.
  for (NodeId id = 0; id < live.nodes.size(); ++id) {
    const auto match = matches_.find(live.handles[id]);
    std::erase_if(live.nodes[id].attributes, [&](const ObjectNode::Attribute& attribute) {
      return left_out[id] || (!counter_too && attribute.full_name == kSaveCounterName) ||
             (match != matches_.end() && std::ranges::count(match->second.unfilled, attribute.name) == 0);
    });
  }
  std::vector<std::string> keys;
  for (ObjectNode& node : with_keys(std::move(live.nodes))) {
    for (ObjectNode::Attribute& attribute : node.attributes) {
      keys.push_back(std::move(attribute.key));
    }
  }
  return keys;
}

std::vector<std::string> Restoration::unused(bool counter_too) const {
  std::vector<std::string> keys;
  for (const StoredValue& value : values_) {
    if (!value.taken && !value.waived && (counter_too || !value.is_counter)) {
      keys.push_back(value.key);
    }
  }
  return keys;
}

bool Restoration::has_restored_a_value() const {
  return std::ranges::any_of(values_, [](const StoredValue& value) { return value.taken && !value.is_counter; });
}

void Restoration::require_some_match(LiveObjects& objects) const {
  if (has_restored_a_value()) {
    return;
  }
  const std::vector<std::string> stored = unused(false);
  const std::vector<std::string> live = missing(objects, false);
  if (!stored.empty() && !live.empty()) {
    throw MismatchError(fmt::format("{}: none of its {} matches the program's {}; was an object renamed or wrapped?",
                                    path_, listed_values(stored), listed_values(live)));
  }
}

void Restoration::require_all_matched(LiveObjects& objects) const {
  const std::string reasons =
      leftovers_text(missing(objects, false), graph_ ? unused(false) : std::vector<std::string>());
  if (!reasons.empty()) {
    throw MismatchError(fmt::format("{}: {}; nothing was restored", path_, reasons));
  }
}

void Restoration::warn_of_idle_patterns(LiveObjects& objects) const {
  if (exclusions_.idle_patterns().empty()) {
    return;
  }
  // This tries the patterns on the objects that have no partner too.
  missing(objects, false);
  for (const std::string& pattern : exclusions_.idle_patterns()) {
    warn(OpenCheckpoint::of(reader_.value()).options().io,
         fmt::format("{}: exclude: {} matches no object; a pattern must match a whole path, as 'model/head.*' does",
                     path_, quote(pattern)));
  }
}

RestoreReport Restoration::report(LiveObjects& objects) const {
  RestoreReport report{.missing = missing(objects, graph_ != nullptr), .unused = unused(true)};
  for (const StoredValue& value : values_) {
    if (value.taken) {
      report.restored.push_back(value.key);
    }
  }
  return report;
}

std::optional<std::string> Restoration::failure(RestoreCheck check, LiveObjects& objects) const {
  if (path_.empty()) {
    return "nothing was restored, because no checkpoint was given";
  }
  if (graph_ && check == RestoreCheck::kNontrivialMatch) {
    if (has_restored_a_value()) {
      return std::nullopt;
    }
    return fmt::format("{}: none of its {} matched an object", path_, listed_values(unused(false)));
  }
  const std::string reasons =
      leftovers_text(missing(objects, graph_ != nullptr),
                     graph_ && check == RestoreCheck::kConsumed ? unused(true) : std::vector<std::string>());
  return reasons.empty() ? std::nullopt : std::optional(fmt::format("{}: {}", path_, reasons));
}

std::optional<std::string> Restoration::parting_warning() const {
  // It is usual to take only some variables by their names.
  if (partial_expected_ || !carried_out_ || (!graph_ && !goes_by_paths_ && has_restored_a_value())) {
    return std::nullopt;
  }
  const std::vector<std::string> keys = unused(false);
  if (keys.empty()) {
    return std::nullopt;
  }
  return fmt::format("{}: no object took {} from it; call expect_partial() on the status if that is intended", path_,
                     listed_values(keys));
}

}  // namespace tensorkeep::train
