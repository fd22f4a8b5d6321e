#pragma once

#include <nanobind/nanobind.h>

#include <deque>
#include <unordered_map>
#include <vector>

#include "arrays.h"
#include "objects/live_objects.h"

namespace tensorkeep::python {

/// The objects of a Python program, as a `tensorkeep.train._walker.Walker` describes them, for the length of one call.
/// Make and destroy it with the GIL held, and use it without.
class PythonObjects : public train::LiveObjects {
 public:
  explicit PythonObjects(nb::object walker);
  ~PythonObjects() override;
  PythonObjects(const PythonObjects&) = delete;
  PythonObjects& operator=(const PythonObjects&) = delete;

  void with_access(const std::function<void()>& action) override;
  void begin_restore(const Reader& reader, const std::shared_ptr<const train::ObjectGraph>& graph) override;
  train::LiveObject describe(train::Handle object, train::Purpose purpose,
                             std::optional<train::NodeId> stored) override;
  train::Handle stand_in(train::Handle object) override;
  std::optional<train::Handle> slot(train::Handle optimizer, train::Handle variable, const std::string& name,
                                    const train::SlotType& type) override;
  void finish_restore(const std::vector<train::Handle>& matched) override;

 private:
  train::LiveValue convert_value(nb::handle fields, train::Purpose purpose);

  nb::object walker_;
  nb::object describe_;
  bool is_restoring_ = false;
  std::unordered_map<train::Handle, train::Handle> stand_ins_;
  /// What the views and the `assign` functions that were handed out refer to.
  std::vector<nb::object> owners_;
  std::deque<OutputArray> outputs_;
};

}  // namespace tensorkeep::python
