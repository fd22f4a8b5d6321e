#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "saver/device_memory.h"
#include "tensorkeep/object_graph.h"
#include "tensorkeep/tensor.h"

/// The program's objects as saving and restoring see them. C++ and Python each say what their objects are made of;
/// order, keys and matching are decided on this side.
namespace tensorkeep::train {

/// Stands for one object. Handles are small numbers, and the root's is 0.
using Handle = std::size_t;

/// The edge to a Checkpoint's counter, and that variable's name.
constexpr std::string_view kSaveCounterName = "save_counter";

/// What a live value accepts from a checkpoint.
enum class Fit {
  kExact,
  kAnyShape,
  kAnything,
  /// It counts as restored, but needs no read: it has its value already, or a newer one.
  kSettled,
};

/// One tensor, or one box of one, that an object holds itself.
struct LiveValue {
  std::string attribute;
  /// What its key has after that of the attribute. Values of one attribute follow each other.
  std::string suffix{};
  std::string full_name{};
  /// To save, its elements. To restore, its dtype and shape, and without `assign` also the place to fill.
  TensorView view{};
  ShapeAndSlice part_of{};
  Fit fit = Fit::kExact;
  /// If set, the stored value is read into new memory and handed over. Only kExact can do without.
  std::function<void(const Tensor&)> assign{};
  /// If set, the elements lie there, and `view` gives only their dtype and shape.
  std::shared_ptr<const DeviceMemory> device{};
  /// Called if the value was restored, once all the reads are done.
  std::function<void()> when_filled{};
  /// The ranks of a group are expected to hold different values, of which rank 0's counts, as with batch norm.
  bool may_differ_by_rank = false;
};

struct LiveEdge {
  std::string name;
  Handle child = 0;
  /// In a restore, what the checkpoint calls the edge if that is not `name`.
  std::optional<std::string> stored_name{};
};

struct LiveSlot {
  Handle variable = 0;
  std::string name;
  Handle slot = 0;
};

struct LiveObject {
  std::vector<LiveEdge> children{};
  std::vector<LiveValue> values{};
  /// In any order, and whether or not the variables can be reached.
  std::vector<LiveSlot> slots{};
};

enum class Purpose {
  /// Only the names of values matter.
  kList,
  kSave,
  kRestore,
};

/// What a slot must be to take a stored value.
struct SlotType {
  DType dtype;
  Shape shape;
  ShapeAndSlice part_of;
};

class LiveObjects {
 public:
  virtual ~LiveObjects() = default;

  /// Runs `action`. The methods below, and the functions of a LiveValue, are called only within it, and tensors are
  /// moved only outside. Python takes its interpreter lock here.
  virtual void with_access(const std::function<void()>& action) { action(); }

  /// Says which checkpoint the objects are about to be matched with. `graph` is null if that is name-based.
  virtual void begin_restore(const Reader& /*reader*/, const std::shared_ptr<const ObjectGraph>& /*graph*/) {}

  /// The views stay valid until this object is destroyed. When restoring from a graph, `stored` is the object's
  /// partner.
  virtual LiveObject describe(Handle object, Purpose purpose, std::optional<NodeId> stored) = 0;

  /// The object whose values are saved in place of those of `object`.
  virtual Handle stand_in(Handle object) { return object; }

  /// The slot that `optimizer` has about `variable`, or else a new one, which it gets only at `finish_restore`.
  /// Nothing if it keeps no slots.
  virtual std::optional<Handle> slot(Handle optimizer, Handle variable, const std::string& name,
                                     const SlotType& type) = 0;

  /// Called once all values are filled or assigned. `matched` are the objects that were described for the restore.
  virtual void finish_restore(const std::vector<Handle>& matched) = 0;
};

/// All that one object leads to, by node.
struct Traversal {
  /// Complete but for the keys.
  std::vector<ObjectNode> nodes;
  std::vector<Handle> handles;
  std::vector<std::vector<LiveValue>> values;
};

/// Numbers the objects breadth-first from `start`, and then their slots by optimizer, name and variable. Call it within
/// LiveObjects::with_access. Throws InvalidArgumentError for an object with two edges of one name, and UnsupportedError
/// for a slot that has children or is already a node.
Traversal traverse(LiveObjects& objects, Purpose purpose, Handle start = 0, bool skip_slots = false);

/// The nodes of a traversal from the root, with their keys.
std::vector<ObjectNode> with_keys(std::vector<ObjectNode> nodes);

/// The attribute of `node` called `name`, or null.
const ObjectNode::Attribute* find_attribute(const ObjectNode& node, std::string_view name);

/// The name of the tensor that stores `value`, which belongs to `attribute`.
std::string key_of(const ObjectNode::Attribute& attribute, const LiveValue& value);

/// "the root object", or "object 'net/dense'".
std::string object_text(const ObjectGraph& graph, NodeId node);

}  // namespace tensorkeep::train
