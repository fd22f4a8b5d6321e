#include "objects/restore_plan.h"

#include <fmt/core.h>

#include "core/errors.h"
#include "core/text.h"
#include "tensor/dtypes.h"

namespace tensorkeep::train {

void RestorePlan::add(const TensorInfo& stored, LiveValue value) {
  if (value.fit == Fit::kSettled) {
    return;
  }
  const bool is_part = !value.part_of.slice.empty();
  const Shape& shape = is_part ? value.part_of.shape : value.view.shape;
  if ((value.fit != Fit::kAnything && stored.dtype != value.view.dtype) ||
      (value.fit == Fit::kExact && stored.shape != shape)) {
    throw MismatchError(fmt::format("{}: tensor {} is {} {}, but the variable that it is for is {} {}", reader_.path(),
                                    quote(stored.name), dtype_name(stored.dtype), shape_text(stored.shape),
                                    dtype_name(value.view.dtype), shape_text(shape)));
  }
  if (is_part && element_count(value.view.shape) == 0) {
    return;
  }
  ReadRequest request{stored.name, std::move(value.part_of.slice)};
  if (value.assign) {
    handed_over_.push_back(std::move(request));
    receivers_.push_back(std::move(value.assign));
  } else {
    in_place_.push_back(std::move(request));
    // A view that was described for a restore is of writable memory.
    places_.push_back({value.view.dtype, std::move(value.view.shape), const_cast<void*>(value.view.data),
                       std::move(value.view.strides)});
  }
}

void RestorePlan::verify(int rank, int ranks) const {
  const std::span<const TensorInfo> tensors = reader_.tensors();
  std::vector<ReadRequest> requests = in_place_;
  requests.insert(requests.end(), handed_over_.begin(), handed_over_.end());
  std::vector<bool> wanted(tensors.size());
  for (const ReadRequest& request : requests) {
    wanted[reader_.find(request.name) - tensors.data()] = true;
  }
  for (std::size_t index = rank; index < tensors.size(); index += ranks) {
    if (wanted[index] || !is_known(tensors[index].dtype)) {
      continue;
    }
    if (tensors[index].slices.empty()) {
      requests.push_back({tensors[index].name});
    }
    // Slice by slice, since a part that was never saved is no damage until somebody asks for it.
    for (const Slice& slice : tensors[index].slices) {
      requests.push_back({tensors[index].name, slice});
    }
  }
  reader_.check(requests);
}

void RestorePlan::execute(LiveObjects& objects, const std::vector<Handle>& matched) {
  std::vector<Tensor> values = reader_.read_many(handed_over_);
  reader_.read_many_into(in_place_, places_);
  objects.with_access([&] {
    for (std::size_t index = 0; index < values.size(); ++index) {
      receivers_[index](std::exchange(values[index], {}));
    }
    with_context([&] { return reader_.path(); }, [&] { objects.finish_restore(matched); });
  });
}

}  // namespace tensorkeep::train
