#include "objects/tracked_objects.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"

namespace tensorkeep::train {

void TrackedObjects::refresh(const std::optional<Object>& root, const Edges& extra,
                             const Checkpoint::ObjectMap& stand_ins) {
  entries_.clear();
  by_identity_.clear();
  new_slots_.clear();
  if (position_of(root ? *root : Object(this, typeid(*this), [](Tracker&) {})) == kNone) {
    throw InvalidArgumentError("the root of a checkpoint cannot be an empty pointer");
  }
  std::size_t expanded = 0;
  const auto expand_the_rest = [&] {
    for (; expanded < entries_.size(); ++expanded) {
      expanded == 0 ? expand(0, extra) : expand(expanded, {});
    }
  };
  expand_the_rest();
  find_slots();
  for (const auto& [original, stand_in] : stand_ins) {
    if (const std::size_t position = position_of(original); position != kNone) {
      entries_[position].stand_in = position_of(stand_in);
    }
  }
  expand_the_rest();
  keep_old_handles();
}

std::size_t TrackedObjects::position_of(const Object& object) {
  Object::Found found = object.look_();
  if (found.absent) {
    return kNone;
  }
  // Variables without elements have no place to be known by.
  if (const Object::Identity identity = found.identity(); std::get<0>(identity) != nullptr) {
    if (const auto [known, is_new] = by_identity_.try_emplace(identity, entries_.size()); !is_new) {
      return known->second;
    }
  }
  entries_.push_back({object, std::move(found)});
  return entries_.size() - 1;
}

void TrackedObjects::expand(std::size_t position, const Edges& extra) {
  const auto value_of = [](const Object::Found& variable) {
    return LiveValue{.attribute = std::string(kVariableValue),
                     .full_name = variable.name,
                     .view = variable.value,
                     .part_of = variable.part_of,
                     .fit = variable.assign ? Fit::kAnyShape : Fit::kExact,
                     .assign = variable.assign};
  };
  Entry& entry = entries_[position];
  Tracker tracker;
  if (entry.found.track) {
    entry.found.track(tracker);
  } else {
    entry.live.values.push_back(value_of(entry.found));
  }
  entry.slots = tracker.slots_;
  for (const auto& [name, suffix, variable] : tracker.attributes_) {
    const Object::Found found = variable.look_();
    if (found.absent || found.track) {
      throw InvalidArgumentError(fmt::format("the attribute {} must be a variable", quote(name)));
    }
    LiveValue& value = entry.live.values.emplace_back(value_of(found));
    std::tie(value.attribute, value.suffix, value.full_name) = std::tuple(name, suffix, "");
  }
  std::vector<LiveEdge>& edges = entry.live.children;
  for (auto& [name, child] : tracker.children_) {
    if (const std::size_t target = position_of(child); target != kNone) {
      edges.push_back({std::move(name), target});
    }
  }
  const std::size_t own = edges.size();
  for (const auto& [name, child] : extra) {
    const LiveEdge edge{name, position_of(child)};
    const auto is_same = [&](const LiveEdge& other) { return other.child == edge.child && other.name == edge.name; };
    if (edge.child != kNone && std::none_of(edges.begin(), edges.begin() + own, is_same)) {
      edges.push_back(edge);
    }
  }
}

void TrackedObjects::find_slots() {
  const std::size_t ordinary = entries_.size();
  std::map<Slots::Place, std::size_t> variables;
  for (std::size_t position = 0; position < ordinary; ++position) {
    if (!entries_[position].found.track) {
      variables.try_emplace(Slots::place_of(entries_[position].found), position);
    }
  }
  for (std::size_t position = 0; position < ordinary; ++position) {
    if (entries_[position].slots == nullptr) {
      continue;
    }
    for (auto& [key, value] : entries_[position].slots->slots_) {
      if (const auto variable = variables.find(key.first); variable != variables.end()) {
        const std::size_t slot = add_slot(value, entries_[variable->second].found, key.second);
        entries_[position].live.slots.push_back({variable->second, key.second, slot});
      }
    }
  }
}

std::size_t TrackedObjects::add_slot(Tensor& value, const Object::Found& variable, const std::string& name) {
  MutableTensorView view = value.mutable_view();
  // A slot that was made from a plain vector is stored in the shape that its variable is tracked with.
  if (view.shape == Shape{element_count(variable.value.shape)} &&
      !by_identity_.contains(Object(view).look_().identity())) {
    view.shape = variable.value.shape;
  }
  const std::size_t known = entries_.size();
  const std::size_t position = position_of(view);
  if (Object::Found& slot = entries_[position].found; position == known) {
    slot.name = fmt::format("{}/{}", variable.name, name);
    if (slot.value.shape == variable.value.shape) {
      slot.part_of = variable.part_of;
    }
  }
  return position;
}

void TrackedObjects::keep_old_handles() {
  std::ranges::fill(positions_, kNone);
  positions_.resize(std::max<std::size_t>(positions_.size(), 1));
  std::vector<std::size_t> kept;
  const auto keep = [&](std::size_t position, Handle handle) {
    entries_[position].handle = handle;
    positions_[handle] = position;
    kept.push_back(position);
  };
  const auto follow = [&](const Route& route, std::size_t position) {
    const auto old = routes_.find(route);
    if (old != routes_.end() && positions_[old->second] == kNone && entries_[position].handle == kNone) {
      keep(position, old->second);
    }
  };
  keep(0, 0);
  for (std::size_t next = 0; next < kept.size() && !routes_.empty(); ++next) {
    const Entry& parent = entries_[kept[next]];
    for (const LiveEdge& edge : parent.live.children) {
      follow({parent.handle, kNone, edge.name}, edge.child);
    }
  }
  for (const Entry& optimizer : entries_) {
    for (const LiveSlot& slot : optimizer.live.slots) {
      if (const Handle variable = entries_[slot.variable].handle; variable != kNone) {
        follow({optimizer.handle, variable, slot.name}, slot.slot);
      }
    }
  }
}

Handle TrackedObjects::handle_of(std::size_t position) {
  if (entries_[position].handle == kNone) {
    entries_[position].handle = positions_.size();
    positions_.push_back(position);
  }
  return entries_[position].handle;
}

LiveObject TrackedObjects::describe(Handle object, Purpose purpose, std::optional<NodeId> /*stored*/) {
  LiveObject live = entry(object).live;
  const auto note = [&](Handle variable, const std::string& name, Handle target) {
    // Only a restore comes back to ask about the same objects.
    if (purpose == Purpose::kRestore || !routes_.empty()) {
      routes_[{object, variable, name}] = target;
    }
  };
  for (LiveEdge& edge : live.children) {
    edge.child = handle_of(edge.child);
    note(kNone, edge.name, edge.child);
  }
  for (LiveSlot& slot : live.slots) {
    slot.variable = handle_of(slot.variable);
    slot.slot = handle_of(slot.slot);
    note(slot.variable, slot.name, slot.slot);
  }
  return live;
}

Handle TrackedObjects::stand_in(Handle object) {
  const std::size_t position = entry(object).stand_in;
  return position == kNone ? object : handle_of(position);
}

std::optional<Handle> TrackedObjects::slot(Handle optimizer, Handle variable, const std::string& name,
                                           const SlotType& type) {
  if (positions_[optimizer] == kNone || positions_[variable] == kNone || entry(optimizer).slots == nullptr ||
      entry(variable).found.track) {
    return std::nullopt;
  }
  Slots& slots = *entry(optimizer).slots;
  const std::pair key(Slots::place_of(entry(variable).found), name);
  const auto existing = slots.slots_.find(key);
  Tensor& value = existing != slots.slots_.end()
                      ? existing->second
                      : new_slots_.emplace_back(NewSlot{&slots, key, Tensor(type.dtype, type.shape)}).value;
  const std::size_t known = entries_.size();
  const std::size_t position = add_slot(value, entry(variable).found, name);
  if (position == known) {
    expand(position, {});
  }
  return routes_[{optimizer, variable, name}] = handle_of(position);
}

void TrackedObjects::finish_restore(const std::vector<Handle>& /*matched*/) {
  for (NewSlot& slot : std::exchange(new_slots_, {})) {
    slot.slots->slots_.emplace(std::move(slot.key), std::move(slot.value));
  }
}

}  // namespace tensorkeep::train
