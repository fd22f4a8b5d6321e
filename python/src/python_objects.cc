#include "python_objects.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>

#include "conversions.h"
#include "interpreter_exit.h"
#include "pieces.h"
#include "tensor/dtypes.h"

namespace tensorkeep::python {
namespace {

/// The positions in a `_values.Value`.
constexpr int kValueArray = 3;
constexpr int kValueBox = 4;
constexpr int kValueFit = 5;
constexpr int kValueAssign = 6;
constexpr int kValueWhenFilled = 7;
constexpr int kValueMayDiffer = 8;

}  // namespace

PythonObjects::PythonObjects(nb::object walker) : walker_(std::move(walker)), describe_(walker_.attr("describe")) {
  for (const auto [original, stand_in] : nb::cast<nb::dict>(walker_.attr("stand_ins"))) {
    stand_ins_.emplace(nb::cast<train::Handle>(original), nb::cast<train::Handle>(stand_in));
  }
}

PythonObjects::~PythonObjects() {
  // The walker may last for the whole run, and must not keep the checkpoint open.
  if (is_restoring_ && PyObject_SetAttrString(walker_.ptr(), "stored", Py_None) != 0) {
    PyErr_WriteUnraisable(walker_.ptr());
  }
}

void PythonObjects::with_access(const std::function<void()>& action) {
  const HeldGil gil;
  action();
}

void PythonObjects::begin_restore(const Reader& reader, const std::shared_ptr<const train::ObjectGraph>& graph) {
  is_restoring_ = true;
  walker_.attr("begin_restore")(nb::cast(reader, nb::rv_policy::copy), graph);
}

train::LiveObject PythonObjects::describe(train::Handle object, train::Purpose purpose,
                                          std::optional<train::NodeId> stored) {
  const auto parts =
      nb::cast<nb::tuple>(passing_refusals_on([&] { return describe_(object, static_cast<int>(purpose), stored); }));
  train::LiveObject live;
  const auto part = [&](int position) { return nb::tuple(nb::handle(parts[position])); };
  const nb::tuple edges = part(0);
  live.children.reserve(edges.size());
  for (const nb::handle edge : edges) {
    live.children.push_back({name_from_python(edge[0]), nb::cast<train::Handle>(edge[1]),
                             nb::len(edge) > 2 ? std::optional(name_from_python(edge[2])) : std::nullopt});
  }
  for (const nb::handle value : part(1)) {
    live.values.push_back(convert_value(value, purpose));
  }
  for (const nb::handle slot : part(2)) {
    live.slots.push_back(
        {nb::cast<train::Handle>(slot[0]), name_from_python(slot[1]), nb::cast<train::Handle>(slot[2])});
  }
  return live;
}

train::LiveValue PythonObjects::convert_value(nb::handle fields, train::Purpose purpose) {
  const auto field = nb::cast<nb::tuple>(fields);
  train::LiveValue value{name_from_python(field[0]), name_from_python(field[1]), name_from_python(field[2])};
  const nb::handle array = field[kValueArray];
  const nb::handle assign = field[kValueAssign];
  const nb::handle when_filled = field[kValueWhenFilled];
  value.fit = static_cast<train::Fit>(nb::cast<int>(field[kValueFit]));
  value.may_differ_by_rank = nb::cast<bool>(field[kValueMayDiffer]);
  if (purpose == train::Purpose::kList) {
    return value;
  }
  OutputArray* strings = nullptr;
  if (std::optional<DeviceArray> on_device = device_array_from_python(array)) {
    value.view = std::move(on_device->type);
    value.device = std::move(on_device->memory);
  } else if (purpose == train::Purpose::kRestore && assign.is_none() && value.fit != train::Fit::kSettled) {
    value.view = outputs_.emplace_back(array).view();
    strings = holds_strings(value.view.dtype) ? &outputs_.back() : nullptr;
  } else if (!array.is_none()) {
    value.view = InputArray(array).release_to(owners_);
  }
  value.part_of = box_from_python(field[kValueBox], value.view.shape);
  if (!assign.is_none()) {
    value.assign = [receiver = nb::handle(owners_.emplace_back(nb::borrow(assign)))](const Tensor& stored) {
      passing_refusals_on([&] { return receiver(array_to_python(stored)); });
    };
  }
  if (strings != nullptr || !when_filled.is_none()) {
    value.when_filled = [strings, receiver = nb::handle(owners_.emplace_back(nb::borrow(when_filled)))] {
      if (strings != nullptr) {
        strings->finish();
      }
      if (!receiver.is_none()) {
        passing_refusals_on(receiver);
      }
    };
  }
  return value;
}

train::Handle PythonObjects::stand_in(train::Handle object) {
  const auto found = stand_ins_.find(object);
  return found == stand_ins_.end() ? object : found->second;
}

std::optional<train::Handle> PythonObjects::slot(train::Handle optimizer, train::Handle variable,
                                                 const std::string& name, const train::SlotType& type) {
  nb::object box = nb::none();
  if (!type.part_of.slice.empty()) {
    Shape offset;
    for (const Extent& extent : type.part_of.slice) {
      offset.push_back(extent.start);
    }
    box = nb::make_tuple(shape_to_python(type.part_of.shape), shape_to_python(offset));
  }
  const nb::object slot = walker_.attr("slot")(optimizer, variable, name_to_python(name), dtype_to_python(type.dtype),
                                               shape_to_python(type.shape), box);
  return slot.is_none() ? std::nullopt : std::optional(nb::cast<train::Handle>(slot));
}

void PythonObjects::finish_restore(const std::vector<train::Handle>& matched) {
  nb::list handles;
  for (const train::Handle handle : matched) {
    handles.append(handle);
  }
  passing_refusals_on([&] { return walker_.attr("finish")(handles); });
}

}  // namespace tensorkeep::python
