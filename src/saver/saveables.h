#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/saver_builder.h"

/// From a `var_list` to saveables and shards.
namespace tensorkeep::train {

using SaveableList = std::vector<std::shared_ptr<SaveableObject>>;

/// A variable under a key. It is the one kind of saveable whose shape is fixed and whose memory is known.
class VariableSaveable final : public SaveableObject {
 public:
  /// Without `as_slice`, a slice is stored as an ordinary tensor.
  VariableSaveable(const std::string& key, Variable variable, bool as_slice);

  const Variable& variable() const { return variable_; }
  /// If this is set, the view in its spec has no elements.
  const std::shared_ptr<const DeviceMemory>& device_memory() const { return variable_.options().device_memory; }
  bool is_slice() const { return !specs()[0].slice_spec.slice.empty(); }

  /// The tensor must have the variable's dtype and number of elements.
  void restore(std::span<const Tensor> tensors, const std::vector<Shape>* shapes) override;

 private:
  Variable variable_;
};

inline const VariableSaveable* as_variable(const SaveableObject& saveable) {
  return dynamic_cast<const VariableSaveable*>(&saveable);
}

/// The saveables of a list in name order, the slices of a tensor as given.
/// Throws InvalidArgumentError if one name stands for two things, or one thing has two names.
SaveableList saveables_of(const VarList& var_list);

/// "/job:ps/task:1/device:CPU:0" for "/task:1/job:ps/cpu:0". Throws InvalidArgumentError if it names no device.
std::string canonical_device(std::string_view device);

/// One list for each device, ordered by canonical name. Throws InvalidArgumentError for a saveable on two devices.
std::vector<SaveableList> group_by_device(Saveables saveables);

/// Adds the value of every spec to `writer`. Lazy ones are made now, and kept in `made`.
void add_specs(Writer& writer, Saveables saveables, std::optional<int> shard, std::vector<Tensor>& made);

}  // namespace tensorkeep::train
