#include "tensorkeep/trackable.h"

#include "objects/tracked_objects.h"
#include "tensor/copy.h"

namespace tensorkeep::train {

Object::Object(const Variable& variable)
    : look_([variable] {
        const bool is_empty = element_count(variable.value().shape) == 0;
        return Found{.address = is_empty ? variable.identity() : nullptr,
                     .value = variable.value(),
                     .name = variable.name(),
                     .part_of = variable.options().part_of};
      }) {}

Object::Object(Tensor& tensor) : look_([&tensor] { return Found{.value = tensor.mutable_view()}; }) {}

Object::Object(MutableTensorView view, ShapeAndSlice part_of) {
  validate(view);
  look_ = [view = std::move(view), part_of = std::move(part_of)] { return Found{.value = view, .part_of = part_of}; };
}

Object::Object(const void* address, const std::type_info& type, std::function<void(Tracker&)> track)
    : look_([address, type = type.hash_code(), track = std::move(track)] {
        return Found{.address = address, .type = type, .track = track};
      }) {}

Object Object::resizable(Tensor& tensor) {
  const auto assign = [&tensor](const Tensor& stored) { tensor = stored; };
  return Object(
      [&tensor, assign] { return Found{.address = &tensor, .value = tensor.mutable_view(), .assign = assign}; });
}

Object::Identity Object::Found::identity() const {
  // A struct and its first member have one address, so the type is part of it.
  if (address != nullptr) {
    return {address, type, {}, {}};
  }
  return {element_count(value.shape) == 0 ? nullptr : value.data, static_cast<std::size_t>(value.dtype), value.shape,
          value.strides};
}

Slots::Place Slots::place_of(const Object::Found& variable) {
  if (variable.absent || variable.track) {
    throw InvalidArgumentError("only a variable can have slots");
  }
  return variable.address != nullptr ? Place(variable.address, 0)
                                     : Place(variable.value.data, element_count(variable.value.shape));
}

Tensor& Slots::get(const Object& variable, const std::string& name) {
  const Object::Found found = variable.look_();
  return slots_.try_emplace({place_of(found), name}, found.value.dtype, found.value.shape).first->second;
}

Tensor* Slots::find(const Object& variable, const std::string& name) {
  const auto slot = slots_.find({place_of(variable.look_()), name});
  return slot == slots_.end() ? nullptr : &slot->second;
}

ObjectListing list_objects(const Object& root) {
  TrackedObjects objects;
  objects.refresh(root, {});
  Traversal live = traverse(objects, Purpose::kList);
  ObjectListing listing{ObjectGraph(with_keys(std::move(live.nodes))), {}};
  for (const Handle handle : live.handles) {
    listing.objects.push_back(objects.object(handle));
  }
  return listing;
}

}  // namespace tensorkeep::train
