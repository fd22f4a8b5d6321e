#include "saveables.h"

#include "conversions.h"
#include "core/errors.h"
#include "core/text.h"
#include "interpreter_exit.h"
#include "pieces.h"
#include "saver/saveables.h"
#include "tensor/copy.h"

namespace tensorkeep::python {
namespace {

/// The positions in a `Leaf`.
constexpr int kLeafOwner = 0;
constexpr int kLeafArray = 1;
constexpr int kLeafName = 2;
constexpr int kLeafSliceSpec = 3;
constexpr int kLeafDevice = 4;
constexpr int kLeafTrainable = 5;

std::vector<train::SaveSpec> specs_from_python(nb::handle saveable) {
  std::vector<train::SaveSpec> specs;
  for (const nb::handle spec : saveable.attr("specs")) {
    const nb::object dtype = spec.attr("dtype");
    const auto produce = [saveable, position = specs.size()] {
      const HeldGil gil;
      return tensor_from_python(saveable.attr("specs")[nb::int_(position)].attr("_host_tensor")());
    };
    specs.push_back({name_from_python(spec.attr("name")),
                     train::LazyTensor{dtype.is_none() ? InputArray(spec.attr("_host_tensor")()).view().dtype
                                                       : dtype_from_python(dtype),
                                       produce},
                     ShapeAndSlice::parse(name_from_python(spec.attr("slice_spec"))),
                     name_from_python(spec.attr("device"))});
  }
  return specs;
}

class PythonSaveable : public train::SaveableObject {
 public:
  explicit PythonSaveable(nb::handle object)
      : SaveableObject(name_from_python(object.attr("name")), specs_from_python(object)), object_(object) {}

  nb::handle object() const { return object_; }

  void restore(std::span<const Tensor> tensors, const std::vector<Shape>* shapes) override {
    const HeldGil gil;
    nb::list tuples;
    for (const Shape& shape : shapes != nullptr ? std::span(*shapes) : std::span<const Shape>()) {
      tuples.append(shape_to_python(shape));
    }
    object_.attr("restore")(arrays_to_python({tensors.begin(), tensors.end()}),
                            shapes != nullptr ? nb::object(tuples) : nb::none());
  }

 private:
  nb::handle object_;
};

/// The Saver widens these two kinds into its list of every mismatch. Any other exception passes through it untouched.
template <typename Kind>
void rethrow_if_of_kind(const nb::python_error& error, const char* kind) {
  if (error.type().is(nb::module_::import_("tensorkeep._errors").attr(kind))) {
    throw Kind(name_from_python(nb::str(error.value())));
  }
}

}  // namespace

Tensor tensor_from_python(nb::handle value) {
  const std::shared_ptr<const InputArray> input(new InputArray(value), [](const InputArray* held) {
    const HeldGil gil;
    delete held;
  });
  const TensorView& view = input->view();
  return is_dense(view) ? Tensor(view.dtype, view.shape, std::shared_ptr<void>(input, const_cast<void*>(view.data)))
                        : Tensor::copy_of(view);
}

std::vector<std::shared_ptr<train::SaveableObject>> saveables_from_python(const nb::list& saveables) {
  std::vector<std::shared_ptr<train::SaveableObject>> converted;
  for (const nb::handle saveable : saveables) {
    converted.push_back(std::make_shared<PythonSaveable>(saveable));
  }
  return converted;
}

train::Variable BoundVariables::variable(nb::handle leaf) {
  PyObject* owner = nb::object(leaf[kLeafOwner]).ptr();
  auto known = by_owner_.find(owner);
  if (known == by_owner_.end()) {
    known = by_owner_.emplace(owner, borrow(leaf)).first;
    leaves_.emplace(known->second.identity(), leaf);
  }
  return known->second;
}

std::vector<train::Variable> BoundVariables::variables(nb::handle leaves) {
  std::vector<train::Variable> converted;
  for (const nb::handle leaf : leaves) {
    converted.push_back(variable(leaf));
  }
  return converted;
}

train::VarList BoundVariables::var_list(const nb::list& entries) {
  train::VarList list;
  std::unordered_map<PyObject*, std::shared_ptr<train::SaveableObject>> saveables;
  for (const nb::handle entry : entries) {
    const nb::object item = entry[1];
    if (nb::isinstance<nb::tuple>(item)) {
      list.emplace_back(variable(item));
    } else if (nb::isinstance<nb::list>(item)) {
      list.emplace_back("", variables(item));
    } else {
      std::shared_ptr<train::SaveableObject>& saveable = saveables[item.ptr()];
      list.emplace_back(saveable ? saveable : saveable = std::make_shared<PythonSaveable>(item));
    }
    list.back().key = entry[0].is_none() ? std::nullopt : std::optional(name_from_python(entry[0]));
  }
  return list;
}

void BoundVariables::finish() {
  for (OutputArray& output : outputs_) {
    output.finish();
  }
}

train::Variable BoundVariables::borrow(nb::handle leaf) {
  const std::string name = name_from_python(leaf[kLeafName]);
  const auto in_context = [&](const auto& convert) {
    return with_context([&] { return "variable " + quote(name); }, convert);
  };
  train::VariableOptions options{
      in_context([&] { return ShapeAndSlice::parse(name_from_python(leaf[kLeafSliceSpec])); }),
      name_from_python(leaf[kLeafDevice]), nb::cast<bool>(nb::bool_(leaf[kLeafTrainable]))};
  const nb::object array = leaf[kLeafArray];
  if (std::optional<DeviceArray> on_device = in_context([&] { return device_array_from_python(array); })) {
    options.device_memory = std::move(on_device->memory);
    return {name, MutableTensorView{on_device->type.dtype, on_device->type.shape}, std::move(options)};
  }
  if (use_ != Use::kSave) {
    const MutableTensorView view = in_context([&] { return outputs_.emplace_back(array).view(); });
    // `finish` copies back the strings of every variable, also of those that are left alone.
    if (holds_strings(view.dtype) && use_ == Use::kRestoreSome) {
      copy_elements(in_context([&] { return InputArray(array); }).view(), view);
    }
    return {name, view, std::move(options)};
  }
  const TensorView view = in_context([&] { return InputArray(array).release_to(owners_); });
  if (view.byte_swapped) {
    return {name, Tensor::copy_of(view), std::move(options)};
  }
  return {name, MutableTensorView{view.dtype, view.shape, const_cast<void*>(view.data), view.strides},
          std::move(options)};
}

void PythonBuilder::save_op(const std::string& filename, train::Saveables saveables, const WriteOptions& /*options*/) {
  const HeldGil gil;
  calls_.attr("save")(path_to_python(filename), to_python(saveables));
}

std::vector<Tensor> PythonBuilder::bulk_restore(const Reader& checkpoint, train::Saveables saveables,
                                                int preferred_shard, bool restore_sequentially) {
  const HeldGil gil;
  try {
    std::vector<Tensor> tensors;
    const nb::object values = calls_.attr("restore")(nb::cast(checkpoint, nb::rv_policy::copy), to_python(saveables),
                                                     preferred_shard, restore_sequentially);
    for (const nb::handle value : values) {
      tensors.push_back(tensor_from_python(value));
    }
    return tensors;
  } catch (const nb::python_error& error) {
    rethrow_if_of_kind<NotFoundError>(error, "NotFoundError");
    rethrow_if_of_kind<MismatchError>(error, "MismatchError");
    throw;
  }
}

nb::list PythonBuilder::to_python(train::Saveables saveables) const {
  nb::list objects;
  for (const std::shared_ptr<train::SaveableObject>& saveable : saveables) {
    if (const train::VariableSaveable* variable = train::as_variable(*saveable)) {
      const train::SaveSpec& spec = variable->specs()[0];
      objects.append(calls_.attr("saveable")(name_to_python(spec.name), name_to_python(spec.slice_spec.to_string()),
                                             name_to_python(dtype_name(spec.dtype())),
                                             bound_->leaf_of(variable->variable())));
    } else {
      objects.append(static_cast<const PythonSaveable&>(*saveable).object());
    }
  }
  return objects;
}

}  // namespace tensorkeep::python
