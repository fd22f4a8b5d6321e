#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "tensorkeep/tensor.h"

namespace tensorkeep::train {

class DeviceMemory;

struct VariableOptions {
  /// If it has extents, the variable is this slice of a larger tensor, and its name is that tensor's.
  ShapeAndSlice part_of{};
  /// Where it lives, in TensorFlow's notation, such as "/job:ps/task:1/cpu:0". A sharded Saver writes one file for each
  /// device. It has no other effect: the values are in this process's memory.
  std::string device{};
  /// Whether `warm_start` selects it by default.
  bool trainable = true;
  /// Set by the Python package for a tensor on a GPU. The variable's view then has no elements of its own.
  std::shared_ptr<const DeviceMemory> device_memory{};
};

/// A named tensor in memory, which is saved from where it lies and restored in place.
/// A Variable is a handle: its copies are the same variable.
class Variable {
 public:
  /// Borrows `value`, whose memory must outlive every copy.
  /// Throws InvalidArgumentError if the view is inconsistent or does not fit `options.part_of`.
  Variable(std::string name, MutableTensorView value, VariableOptions options = {});

  /// Shares the elements of `value`.
  Variable(std::string name, Tensor value, VariableOptions options = {});

  const std::string& name() const { return state_->name; }
  const MutableTensorView& value() const { return state_->value; }
  const VariableOptions& options() const { return state_->options; }

  /// Equal for the copies of one variable, and for no others.
  const void* identity() const { return state_.get(); }

 private:
  struct State {
    std::string name;
    MutableTensorView value;
    VariableOptions options;
    std::optional<Tensor> owner{};
  };

  explicit Variable(State state);

  std::shared_ptr<const State> state_;
};

}  // namespace tensorkeep::train
