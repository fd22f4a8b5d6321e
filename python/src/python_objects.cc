#include "python_objects.h"

#include "conversions.h"

namespace tensorkeep::python {
namespace {

/// The attribute in which an object with a `state_dict` stores all of it but the tensors.
constexpr std::string_view kLayoutAttribute = "STATE_DICT_JSON";

nb::object stored_layout(const train::StoredObject* stored) {
  const auto* attribute = stored == nullptr ? nullptr : train::find_attribute(stored->node, kLayoutAttribute);
  if (attribute == nullptr) {
    return nb::none();
  }
  std::string text;
  without_gil([&] { stored->reader.read_into(attribute->key, {DType::kString, {}, &text}); });
  return nb::bytes(text.data(), text.size());
}

/// The engine adds the object's path to an Error, but cannot add it to a Python exception.
[[noreturn]] void rethrow_refusal(const nb::python_error& error) {
  const nb::object errors = nb::module_::import_("tensorkeep._errors");
  const auto message = [&] { return name_from_python(nb::str(error.value())); };
  if (error.matches(errors.attr("InvalidArgumentError"))) {
    throw InvalidArgumentError(message());
  }
  if (error.matches(errors.attr("UnsupportedError"))) {
    throw UnsupportedError(message());
  }
  if (error.matches(errors.attr("MismatchError"))) {
    throw MismatchError(message());
  }
  if (error.matches(errors.attr("CorruptError"))) {
    throw CorruptError(message());
  }
  throw;
}

/// From None, a `shape_and_slice` string, or a pair of the whole shape and the offset of a part of shape `part`.
ShapeAndSlice box_from_python(nb::handle box, const Shape& part) {
  if (box.is_none()) {
    return {};
  }
  if (nb::isinstance<nb::str>(box)) {
    return ShapeAndSlice::parse(name_from_python(box));
  }
  return {shape_from_python(box[0]), slice_at(box[1], part)};
}

}  // namespace

PythonObjects::PythonObjects(nb::object walker) : walker_(std::move(walker)), describe_(walker_.attr("describe")) {
  for (const auto [original, stand_in] : nb::cast<nb::dict>(walker_.attr("stand_ins"))) {
    stand_ins_.emplace(nb::cast<train::Handle>(original), nb::cast<train::Handle>(stand_in));
  }
}

void PythonObjects::with_access(const std::function<void()>& action) {
  const nb::gil_scoped_acquire gil;
  action();
}

train::LiveObject PythonObjects::describe(train::Handle object, train::Purpose purpose,
                                          const train::StoredObject* stored) {
  nb::tuple parts;
  try {
    parts = nb::cast<nb::tuple>(describe_(object, static_cast<int>(purpose), stored_layout(stored)));
  } catch (const nb::python_error& error) {
    rethrow_refusal(error);
  }
  train::LiveObject live;
  for (const nb::handle edge : parts[0]) {
    live.children.push_back({name_from_python(edge[0]), nb::cast<train::Handle>(edge[1])});
  }
  for (const nb::handle value : parts[1]) {
    live.values.push_back(convert_value(value, purpose));
  }
  for (const nb::handle slot : parts[2]) {
    live.slots.push_back(
        {nb::cast<train::Handle>(slot[0]), name_from_python(slot[1]), nb::cast<train::Handle>(slot[2])});
  }
  return live;
}

train::LiveValue PythonObjects::convert_value(nb::handle fields, train::Purpose purpose) {
  const auto field = nb::cast<nb::tuple>(fields);
  train::LiveValue value{name_from_python(field[0]), name_from_python(field[1]), name_from_python(field[2])};
  const nb::handle array = field[3];
  const nb::handle assign = field[6];
  value.fit = static_cast<train::Fit>(nb::cast<int>(field[5]));
  if (purpose == train::Purpose::kList || value.fit == train::Fit::kSettled) {
    return value;
  }
  if (purpose == train::Purpose::kRestore && assign.is_none()) {
    value.view = outputs_.emplace_back(array).view();
  } else if (!array.is_none()) {
    value.view = inputs_.emplace_back(array).view();
  }
  value.part_of = box_from_python(field[4], value.view.shape);
  if (!assign.is_none()) {
    const nb::handle receiver = receivers_.emplace_back(nb::borrow(assign));
    value.assign = [receiver](const Tensor& stored) { receiver(array_to_python(stored)); };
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
  for (OutputArray& output : outputs_) {
    output.finish();
  }
  nb::list handles;
  for (const train::Handle handle : matched) {
    handles.append(handle);
  }
  try {
    walker_.attr("finish")(handles);
  } catch (const nb::python_error& error) {
    rethrow_refusal(error);
  }
}

}  // namespace tensorkeep::python
