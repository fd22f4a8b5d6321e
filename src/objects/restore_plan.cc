#include "objects/restore_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "checkpoint/open_checkpoint.h"
#include "core/errors.h"
#include "core/text.h"
#include "tensor/allocation.h"
#include "tensor/cast.h"
#include "tensor/copy.h"
#include "tensor/dtypes.h"

namespace tensorkeep::train {

Tensor RestorePlan::Cast::apply(const TensorView& dense) {
  Tensor result = allocate_tensor(to, dense.shape);
  beyond_range += cast_elements(dense.dtype, dense.data, to, result.data(), element_count(dense.shape));
  return result;
}

void RestorePlan::add(const TensorInfo& stored, LiveValue value) {
  if (value.when_filled) {
    when_filled_.push_back(std::move(value.when_filled));
  }
  if (value.fit == Fit::kSettled) {
    return;
  }
  const bool is_part = !value.part_of.slice.empty();
  const Shape& shape = is_part ? value.part_of.shape : value.view.shape;
  const bool dtype_differs = value.fit != Fit::kAnything && stored.dtype != value.view.dtype;
  const bool shape_differs = value.fit == Fit::kExact && stored.shape != shape;
  const bool can_cast = dtype_differs && is_numeric(stored.dtype) && is_numeric(value.view.dtype);
  if (shape_differs || (dtype_differs && !(can_cast && may_cast_))) {
    throw MismatchError(fmt::format("{}: tensor {} is {} {}, but the variable that it is for is {} {}{}",
                                    reader_.path(), quote(stored.name), dtype_name(stored.dtype),
                                    shape_text(stored.shape), dtype_name(value.view.dtype), shape_text(shape),
                                    !shape_differs && can_cast ? "; restore with the option cast to convert it" : ""));
  }
  if (is_part && element_count(value.view.shape) == 0) {
    return;
  }
  Cast* cast = dtype_differs ? casts_.emplace_back(std::make_shared<Cast>()).get() : nullptr;
  if (cast != nullptr) {
    cast->name = stored.name;
    cast->to = value.view.dtype;
  }
  ReadRequest request{stored.name, std::move(value.part_of.slice)};
  add_read(std::move(request), std::move(value), cast);
}

void RestorePlan::add_read(ReadRequest request, LiveValue value, Cast* cast) {
  if (value.assign) {
    handed_over_.push_back(std::move(request));
    receivers_.emplace_back([cast, assign = std::move(value.assign)](const Tensor& stored) {
      assign(cast != nullptr ? cast->apply(stored.view()) : stored);
    });
    return;
  }
  // A view that was described for a restore is of writable memory.
  MutableTensorView place{value.view.dtype, std::move(value.view.shape), const_cast<void*>(value.view.data),
                          std::move(value.view.strides)};
  if (cast == nullptr && !value.device) {
    in_place_.push_back(std::move(request));
    places_.push_back(std::move(place));
    return;
  }
  const auto take = [cast, place, device = std::move(value.device)](const Box& box, const TensorView& stored) {
    const Tensor converted = cast != nullptr ? cast->apply(stored) : Tensor();
    const TensorView tile = cast != nullptr ? converted.view() : stored;
    device ? device->copy_in(box, tile) : copy_elements(tile, subview(place, box));
  };
  tiled_.push_back({std::move(request), take});
}

void RestorePlan::require_equal(std::string_view first, std::string_view second) const {
  const TensorInfo& one = reader_.info(first);
  const TensorInfo& other = reader_.info(second);
  std::atomic<bool> differ = one.dtype != other.dtype || one.shape != other.shape;
  if (!differ && holds_strings(one.dtype)) {
    differ = !std::ranges::equal(reader_.read(first).values<std::string>(), reader_.read(second).values<std::string>());
  } else if (!differ) {
    const auto compare = [&](const Box& box, const TensorView& tile) {
      if (std::memcmp(reader_.read(second, box).data(), tile.data, byte_size(tile.dtype, tile.shape)) != 0) {
        differ = true;
      }
    };
    const TiledRead read{{first}, compare};
    read_in_tiles(reader_, {&read, 1});
  }
  if (differ) {
    throw MismatchError(
        fmt::format("{}: tensors {} and {} differ, but the program has one variable for both; exclude one of them, or "
                    "give each its own",
                    reader_.path(), quote(first), quote(second)));
  }
}

std::vector<ReadRequest> RestorePlan::all_requests() const {
  std::vector<ReadRequest> requests = in_place_;
  requests.insert(requests.end(), handed_over_.begin(), handed_over_.end());
  for (const TiledRead& read : tiled_) {
    requests.push_back(read.request);
  }
  return requests;
}

void RestorePlan::verify(int rank, int ranks) {
  const std::span<const TensorInfo> tensors = reader_.tensors();
  std::vector<ReadRequest> requests = all_requests();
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
  if (!stage_reads(reader_, requests)) {
    reader_.check(requests);
  }
  is_verified_ = true;
}

void RestorePlan::execute(LiveObjects& objects, const std::vector<Handle>& matched) {
  // A missing file or a part that was never stored comes to light here, before any value has changed.
  if (stage_ && !is_verified_) {
    stage_ = stage_reads(reader_, all_requests());
  } else if (!tiled_.empty()) {
    OpenCheckpoint::of(reader_).select(all_requests());
  }
  std::vector<Tensor> values = reader_.read_many(handed_over_);
  reader_.read_many_into(in_place_, places_);
  read_in_tiles(reader_, tiled_);
  objects.with_access([&] {
    for (std::size_t index = 0; index < values.size(); ++index) {
      receivers_[index](std::exchange(values[index], {}));
    }
    with_context([&] { return reader_.path(); },
                 [&] {
                   for (const std::function<void()>& notify : when_filled_) {
                     notify();
                   }
                   objects.finish_restore(matched);
                 });
  });
  for (const std::shared_ptr<Cast>& cast : casts_) {
    if (cast->beyond_range != 0) {
      warn(OpenCheckpoint::of(reader_).options().io,
           fmt::format("{}: tensor {} has {} that {} cannot express", reader_.path(), quote(cast->name),
                       counted(cast->beyond_range, "value"), dtype_name(cast->to)));
    }
  }
}

}  // namespace tensorkeep::train
