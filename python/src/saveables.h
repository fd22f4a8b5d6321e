#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <unordered_map>
#include <vector>

#include "arrays.h"
#include "tensorkeep/saver_builder.h"

/// Variables, saveables and builders that live in Python. Apart from arrays they are borrowed, since a reference from
/// here would hide cycles from the garbage collector: the Python object that owns one of these keeps them alive.
namespace tensorkeep::python {

/// The values of a Python array, shared where they are dense. The result may be dropped without the GIL.
Tensor tensor_from_python(nb::handle value);

/// From SaveableObject instances.
std::vector<std::shared_ptr<train::SaveableObject>> saveables_from_python(const nb::list& saveables);

/// Python's variables as C++ sees them. Strings are copies, so a binding serves either one save or one restore.
class BoundVariables {
 public:
  enum class Use { kSave, kRestoreAll, kRestoreSome };

  explicit BoundVariables(Use use) : use_(use) {}

  /// From a `Leaf`. One owner gives one variable, however often it comes.
  train::Variable variable(nb::handle leaf);
  std::vector<train::Variable> variables(nb::handle leaves);

  /// From pairs of a key or None, and a `Leaf`, a list of them or a saveable.
  train::VarList var_list(const nb::list& entries);

  /// The `Leaf` behind one of these variables.
  nb::handle leaf_of(const train::Variable& variable) const { return leaves_.at(variable.identity()); }

  /// Call once they are restored.
  void finish();

 private:
  train::Variable borrow(nb::handle leaf);

  Use use_;
  std::vector<nb::object> owners_;
  std::vector<OutputArray> outputs_;
  std::unordered_map<PyObject*, train::Variable> by_owner_;
  std::unordered_map<const void*, nb::handle> leaves_;
};

/// Passes the calls of a Saver on to a `BuilderCalls` object.
class PythonBuilder : public train::BaseSaverBuilder {
 public:
  /// `bound` always points to the variables that the Saver has at the time.
  PythonBuilder(nb::handle calls, int write_version, const std::unique_ptr<BoundVariables>& bound)
      : BaseSaverBuilder(write_version), calls_(calls), bound_(bound) {}

  void save_op(const std::string& filename, train::Saveables saveables, const WriteOptions& options) override;
  std::vector<Tensor> bulk_restore(const Reader& checkpoint, train::Saveables saveables, int preferred_shard,
                                   bool restore_sequentially) override;

 private:
  nb::list to_python(train::Saveables saveables) const;

  nb::handle calls_;
  const std::unique_ptr<BoundVariables>& bound_;
};

}  // namespace tensorkeep::python
