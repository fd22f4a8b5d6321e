// Matching stored objects with live ones. What a Restoration can tell about the result is in restoration_status.cc.

#include "objects/restoration.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/open_checkpoint.h"
#include "core/errors.h"
#include "engine/read/download_stage.h"
#include "formats/table.h"
#include "tensor/box.h"

namespace tensorkeep::train {

Restoration::Restoration(const std::optional<std::string>& path, const CheckpointReadOptions& options)
    : skip_slots_(options.skip_slot_variables),
      strict_(options.strict),
      may_cast_(options.cast),
      exclusions_(options.exclude) {
  if (!path) {
    return;
  }
  const Reader& reader = reader_.emplace(Reader::open(*path, options.read));
  path_ = reader.path();
  stage_ = stage_of(reader);
  if (std::optional<ObjectGraph> graph = read_object_graph(reader)) {
    graph_ = std::make_shared<const ObjectGraph>(std::move(*graph));
    index_graph();
  } else {
    for (const TensorInfo& tensor : reader.tensors()) {
      values_.push_back({tensor.name, tensor.name == kSaveCounterName, false, exclusions_.matches(tensor.name)});
    }
  }
  values_waiting_ = values_.size();
}

void Restoration::index_graph() {
  const std::vector<ObjectNode>& nodes = graph_->nodes();
  partners_.resize(nodes.size());
  first_value_.resize(nodes.size());
  left_out_ = exclusions_.left_out_of(*graph_);
  for (NodeId id = 0; id < nodes.size(); ++id) {
    for (std::size_t position = 0; position < nodes[id].slots.size(); ++position) {
      const ObjectNode::Slot& slot = nodes[id].slots[position];
      const std::optional<ObjectGraph::Origin>& origin = graph_->origin(slot.node);
      if (skip_slots_) {
        left_out_[slot.node] = left_out_[slot.node] || (origin && origin->is_slot);
      } else {
        slots_about_.emplace(slot.variable, StoredSlot(id, position));
      }
    }
  }
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (left_out_[id]) {
      continue;
    }
    first_value_[id] = values_.size();
    const std::optional<ObjectGraph::Origin>& origin = graph_->origin(id);
    const bool is_counter =
        origin && !origin->is_slot && nodes[origin->parent].children[origin->edge].name == kSaveCounterName;
    for (const ObjectNode::Attribute& attribute : nodes[id].attributes) {
      values_.push_back({attribute.key, is_counter});
    }
    // Only TensorFlow can run the code that restores such an object, so it always stays unused.
    if (const std::optional<ObjectNode::RegisteredSaver>& saver = nodes[id].registered_saver) {
      values_.push_back({saver->object_name});
    }
  }
}

void Restoration::prepare(LiveObjects& objects) {
  match(objects, [&] { graph_ ? pair_up(0, 0) : match_by_name(objects, 0, ""); });
  if (reader_) {
    warn_of_idle_patterns(objects);
  }
  if (reader_ && strict_) {
    require_all_matched(objects);
  }
}

void Restoration::verify(int rank, int ranks) {
  round_.value().plan.verify(rank, ranks);
  keeps_downloads_ = true;
}

void Restoration::execute(LiveObjects& objects) {
  if (!round_) {
    return;
  }
  try {
    round_->plan.execute(objects, round_->matched);
  } catch (...) {
    undo_round();
    throw;
  }
  round_.reset();
  carried_out_ = true;
  // A name may be wanted by any number of variables, so a name-based checkpoint is never used up.
  if (graph_ && values_waiting_ == 0) {
    reader_.reset();
  }
  if (stage_ && (!reader_ || !keeps_downloads_ || stage_->is_heavy())) {
    drop_downloads();
  }
}

void Restoration::attach(LiveObjects& objects, std::span<const Attachment> attachments) {
  // An object that is being restored may add to itself. Its `finish_restore` is too late to join in.
  if (round_) {
    return;
  }
  match(objects, [&] {
    for (const auto& [parent, edge] : attachments) {
      const auto match = matches_.find(parent);
      if (match == matches_.end() || matches_.contains(edge.child)) {
        continue;
      }
      graph_ ? follow(match->second, edge)
             : match_by_name(objects, edge.child, stored_path(match->second.path, edge.name));
    }
  });
  execute(objects);
}

void Restoration::catch_up(LiveObjects& objects) {
  if (!is_waiting()) {
    return;
  }
  Traversal live;
  objects.with_access([&] { live = traverse(objects, Purpose::kList, 0, true); });
  std::vector<Attachment> attachments;
  for (NodeId id = 0; id < live.nodes.size(); ++id) {
    if (matches_.contains(live.handles[id])) {
      for (ObjectNode::Child& child : live.nodes[id].children) {
        attachments.push_back({live.handles[id], {std::move(child.name), live.handles[child.node]}});
      }
    }
  }
  attach(objects, attachments);
}

void Restoration::match(LiveObjects& objects, const std::function<void()>& seed) {
  if (!reader_) {
    return;
  }
  Round& round = round_.emplace(Round{RestorePlan(*reader_, may_cast_)});
  try {
    objects.with_access([&] {
      objects.begin_restore(round.plan.reader(), graph_);
      seed();
      // Slots come last, so that an edge has the first claim to an object that is both.
      for (std::size_t next = 0; graph_ && (next < round.matched.size() || !round.due_slots.empty());) {
        if (next < round.matched.size()) {
          visit(objects, round.matched[next++]);
        } else {
          match_slot(objects, round.due_slots.front());
          round.due_slots.pop_front();
        }
      }
    });
  } catch (...) {
    undo_round();
    throw;
  }
}

void Restoration::follow(const Match& parent, const LiveEdge& edge) {
  const std::optional<NodeId> stored = graph_->child(parent.stored, edge.stored_name ? *edge.stored_name : edge.name);
  if (!stored) {
    return;
  }
  std::string path = exclusions_.empty() ? "" : plain_path(parent.path.value_or(""), edge.name);
  if (exclusions_.matches(path) && !partners_[*stored]) {
    waive(*stored);
  }
  if (left_out_[*stored]) {
    excluded_.insert(edge.child);
  } else if (const auto first = matches_.find(edge.child); first != matches_.end()) {
    take_as_duplicate(*stored, first->second.stored);
  } else {
    pair_up(edge.child, stored, std::move(path));
  }
}

void Restoration::take_as_duplicate(NodeId duplicate, NodeId original) {
  const std::vector<ObjectNode>& nodes = graph_->nodes();
  std::vector<std::pair<NodeId, NodeId>> pairs = {{duplicate, original}};
  std::unordered_set<NodeId> seen;
  while (!pairs.empty()) {
    const auto [second, first] = pairs.back();
    pairs.pop_back();
    if (second == first || left_out_[second] || partners_[second] || !seen.insert(second).second) {
      continue;
    }
    const ObjectNode::Attribute* value = find_attribute(nodes[second], kVariableValue);
    if (const ObjectNode::Attribute* other = find_attribute(nodes[first], kVariableValue); value && other) {
      round_.value().plan.require_equal(other->key, value->key);
      take(first_value_[second] + (value - nodes[second].attributes.data()));
    }
    for (const ObjectNode::Child& child : nodes[second].children) {
      if (const std::optional<NodeId> counterpart = graph_->child(first, child.name)) {
        pairs.emplace_back(child.node, *counterpart);
      }
    }
  }
}

void Restoration::waive(NodeId stored) {
  if (left_out_[stored]) {
    return;
  }
  left_out_[stored] = true;
  for (std::size_t index = 0; index < graph_->nodes()[stored].attributes.size(); ++index) {
    values_[first_value_[stored] + index].waived = true;
    --values_waiting_;
  }
}

void Restoration::pair_up(Handle object, std::optional<NodeId> stored, std::string path) {
  if (!stored || left_out_[*stored] || partners_[*stored] ||
      !matches_.try_emplace(object, Match{.stored = *stored, .path = std::move(path)}).second) {
    return;
  }
  Round& round = round_.value();
  partners_[*stored] = object;
  round.matched.push_back(object);
  const std::vector<ObjectNode>& nodes = graph_->nodes();
  for (std::size_t position = 0; !skip_slots_ && position < nodes[*stored].slots.size(); ++position) {
    if (partners_[nodes[*stored].slots[position].variable]) {
      round.due_slots.emplace_back(*stored, position);
    }
  }
  for (auto [slot, end] = slots_about_.equal_range(*stored); slot != end; ++slot) {
    if (partners_[slot->second.first]) {
      round.due_slots.push_back(slot->second);
    }
  }
}

void Restoration::visit(LiveObjects& objects, Handle object) {
  const ObjectGraph& graph = *graph_;
  RestorePlan& plan = round_.value().plan;
  Match& match = matches_.at(object);
  const ObjectNode& stored = graph.nodes()[match.stored];
  LiveObject live = with_context([&] { return object_text(graph, match.stored); },
                                 [&] { return objects.describe(object, Purpose::kRestore, match.stored); });
  if (live.values.size() == 1) {
    match.part_of = live.values[0].part_of;
  }
  for (LiveValue& value : live.values) {
    if (const ObjectNode::Attribute* attribute = find_attribute(stored, value.attribute)) {
      const TensorInfo& tensor = plan.reader().info(key_of(*attribute, value));
      plan.add(tensor, std::move(value));
      take(first_value_[match.stored] + (attribute - stored.attributes.data()));
    } else {
      match.unfilled.push_back(value.attribute);
    }
  }
  for (const LiveEdge& edge : live.children) {
    follow(match, edge);
  }
}

void Restoration::match_slot(LiveObjects& objects, StoredSlot due) {
  const std::vector<ObjectNode>& nodes = graph_->nodes();
  const Reader& reader = round_.value().plan.reader();
  const ObjectNode::Slot& slot = nodes[due.first].slots[due.second];
  const ObjectNode::Attribute* attribute = find_attribute(nodes[slot.node], kVariableValue);
  if (attribute == nullptr || left_out_[slot.node] || partners_[slot.node]) {
    return;
  }
  const TensorInfo& tensor = reader.info(attribute->key);
  const Handle variable = partners_[slot.variable].value();
  SlotType type{tensor.dtype, tensor.shape, {}};
  if (const ShapeAndSlice& part = matches_.at(variable).part_of; !part.slice.empty() && part.shape == tensor.shape) {
    type = {tensor.dtype, shape_of(resolve(part.slice, part.shape)), part};
  }
  // Memory is about to be allocated for it, so the files must bear its size out.
  if (element_count(type.shape) != 0) {
    const ReadRequest request{tensor.name, type.part_of.slice};
    OpenCheckpoint::of(reader).select({&request, 1});
  }
  if (const std::optional<Handle> live = objects.slot(partners_[due.first].value(), variable, slot.name, type)) {
    pair_up(*live, slot.node);
  }
}

std::optional<std::string> Restoration::stored_path(const std::optional<std::string>& parent,
                                                    std::string_view edge) const {
  // TensorFlow goes by the names of variables alone, and its own files must restore as they do there.
  if (!parent || driver_of(reader_.value().format()).is_tensorflows) {
    return std::nullopt;
  }
  std::string path = plain_path(*parent, edge);
  const std::span<const TensorInfo> tensors = reader_.value().tensors();
  const auto first = std::ranges::lower_bound(tensors, path, {}, &TensorInfo::name);
  return first != tensors.end() && first->name.starts_with(path) ? std::optional(std::move(path)) : std::nullopt;
}

void Restoration::match_by_name(LiveObjects& objects, Handle start, std::optional<std::string> start_path) {
  Round& round = round_.value();
  const Reader& reader = round.plan.reader();
  Traversal live = traverse(objects, Purpose::kRestore, start, skip_slots_);
  const ObjectGraph graph(live.nodes);
  const std::vector<bool> left_out = exclusions_.left_out_of(graph);
  std::vector<std::optional<std::string>> paths(live.nodes.size());
  paths[0] = std::move(start_path);
  // An object with other state besides, such as an optimizer's rates, would come back in part.
  const auto is_only_tensors = [&](NodeId id) {
    return std::ranges::all_of(live.values[id], [](const LiveValue& one) { return one.attribute == kVariableValue; });
  };
  for (const NodeId id : graph.order()) {
    if (const auto& origin = graph.origin(id); origin && !origin->is_slot && is_only_tensors(origin->parent)) {
      paths[id] = stored_path(paths[origin->parent], live.nodes[origin->parent].children[origin->edge].name);
    }
  }
  for (NodeId id = 0; id < live.nodes.size(); ++id) {
    const auto is_excluded = [&](const LiveValue& value) { return exclusions_.matches(value.full_name); };
    if (left_out[id] || std::ranges::any_of(live.values[id], is_excluded)) {
      excluded_.insert(live.handles[id]);
      continue;
    }
    const auto [match, is_new] = matches_.try_emplace(live.handles[id], Match{.path = paths[id]});
    if (!is_new) {
      continue;
    }
    round.matched.push_back(live.handles[id]);
    const TensorInfo* at_path = paths[id] ? reader.find(*paths[id]) : nullptr;
    goes_by_paths_ = goes_by_paths_ || at_path != nullptr;
    for (LiveValue& value : live.values[id]) {
      // The name of any other attribute says what kind of object it describes.
      const TensorInfo* tensor = at_path != nullptr ? at_path : reader.find(value.full_name);
      if (tensor != nullptr && value.attribute == kVariableValue) {
        round.plan.add(*tensor, std::move(value));
        take(tensor - reader.tensors().data());
      } else {
        match->second.unfilled.push_back(value.attribute);
      }
    }
  }
}

void Restoration::take(std::size_t position) {
  if (!std::exchange(values_[position].taken, true)) {
    --values_waiting_;
    round_.value().taken.push_back(position);
  }
}

void Restoration::undo_round() {
  for (const Handle object : round_.value().matched) {
    if (graph_) {
      partners_[matches_.at(object).stored].reset();
    }
    matches_.erase(object);
  }
  for (const std::size_t position : round_.value().taken) {
    values_[position].taken = false;
    ++values_waiting_;
  }
  round_.reset();
}

}  // namespace tensorkeep::train
