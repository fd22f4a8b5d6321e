#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "objects/live_objects.h"
#include "tensorkeep/checkpoint.h"

namespace tensorkeep::train {

/// The objects of a C++ program. They may move or die between calls, so `refresh` finds them anew, and an object keeps
/// its handle for as long as the same edges lead to it.
class TrackedObjects : public LiveObjects {
 public:
  using Edges = std::vector<std::pair<std::string, Object>>;

  /// Walks from `root`, which has `extra` edges besides its own. With no root there are only those.
  void refresh(const std::optional<Object>& root, const Edges& extra, const Checkpoint::ObjectMap& stand_ins = {});

  const Object& object(Handle handle) const { return entry(handle).object; }

  LiveObject describe(Handle object, Purpose purpose, std::optional<NodeId> stored) override;
  Handle stand_in(Handle object) override;
  std::optional<Handle> slot(Handle optimizer, Handle variable, const std::string& name, const SlotType& type) override;
  void finish_restore(const std::vector<Handle>& matched) override;

 private:
  static constexpr std::size_t kNone = SIZE_MAX;

  /// One object of the current walk. Here, objects are known by their position in `entries_`.
  struct Entry {
    Object object;
    Object::Found found;
    LiveObject live{};
    Slots* slots = nullptr;
    std::size_t stand_in = kNone;
    Handle handle = kNone;
  };

  /// How an object is found again: by its parent, the variable if it is a slot, and the edge's name.
  using Route = std::tuple<Handle, Handle, std::string>;

  /// A slot that a restore has made, and that its optimizer gets if the restore succeeds.
  struct NewSlot {
    Slots* slots;
    std::pair<Slots::Place, std::string> key;
    Tensor value;
  };

  const Entry& entry(Handle handle) const { return entries_[positions_.at(handle)]; }
  std::size_t position_of(const Object& object);
  void expand(std::size_t position, const Edges& extra);
  void find_slots();
  std::size_t add_slot(Tensor& value, const Object::Found& variable, const std::string& name);
  void keep_old_handles();
  Handle handle_of(std::size_t position);

  std::deque<Entry> entries_;
  std::map<Object::Identity, std::size_t> by_identity_;
  /// By handle; kNone for an object that is gone.
  std::vector<std::size_t> positions_;
  std::map<Route, Handle> routes_;
  std::deque<NewSlot> new_slots_;
};

}  // namespace tensorkeep::train
