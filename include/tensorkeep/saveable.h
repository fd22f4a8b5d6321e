#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tensorkeep/variable.h"

/// The things that a Saver saves.
namespace tensorkeep::train {

/// A value that is made anew for each save.
struct LazyTensor {
  DType dtype = DType::kFloat32;
  std::function<Tensor()> produce{};
};

/// One tensor to write.
struct SaveSpec {
  /// Its key in the checkpoint.
  std::string name;
  /// A view is borrowed for as long as the spec lives.
  std::variant<TensorView, LazyTensor> value;
  /// If it has extents, the value is this slice of the tensor `name`.
  ShapeAndSlice slice_spec{};
  /// As in VariableOptions.
  std::string device{};

  DType dtype() const {
    return std::visit([](const auto& held) { return held.dtype; }, value);
  }
};

/// State that is stored as one or more tensors, and knows how to take them back.
class SaveableObject {
 public:
  SaveableObject(std::string name, std::vector<SaveSpec> specs) : name_(std::move(name)), specs_(std::move(specs)) {}
  virtual ~SaveableObject() = default;

  const std::string& name() const { return name_; }
  const std::vector<SaveSpec>& specs() const { return specs_; }

  /// Takes one tensor for each spec, in order. Each has its spec's dtype; one that is not a slice has whatever shape
  /// was stored, so that a table may come back with another size. `shapes` is null unless the Saver has `reshape` on,
  /// and then holds the present shape of each spec's value.
  virtual void restore(std::span<const Tensor> tensors, const std::vector<Shape>* shapes) = 0;

 private:
  std::string name_;
  std::vector<SaveSpec> specs_;
};

/// One item of a `var_list`. The constructors are implicit, so that `{w, b, {"table", parts}}` is a list.
struct VarListEntry {
  // NOLINTBEGIN(google-explicit-constructor)
  /// Stored under its own name: as a slice if it is one, beside any others of that name.
  VarListEntry(Variable variable) : value(std::move(variable)) {}

  /// Stored under `name` as an ordinary tensor, even if it is a slice.
  VarListEntry(std::string name, Variable variable) : key(std::move(name)), value(std::move(variable)) {}

  /// Slices of one tensor, stored under `name`.
  VarListEntry(std::string name, std::vector<Variable> slices) : key(std::move(name)), value(std::move(slices)) {}

  /// Stored under the keys of its specs. A `name` only sets its place in the order.
  template <std::derived_from<SaveableObject> Saveable>
  VarListEntry(std::shared_ptr<Saveable> saveable) : value(std::move(saveable)) {}
  VarListEntry(std::string name, std::shared_ptr<SaveableObject> saveable)
      : key(std::move(name)), value(std::move(saveable)) {}
  // NOLINTEND(google-explicit-constructor)

  std::optional<std::string> key{};
  std::variant<Variable, std::vector<Variable>, std::shared_ptr<SaveableObject>> value;
};

/// What a Saver saves. It is handled in name order, whatever the order here.
using VarList = std::vector<VarListEntry>;

}  // namespace tensorkeep::train
