#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "engine/write/write_plan.h"
#include "tensor/allocation.h"
#include "tensor/copy.h"
#include "tensor/dtypes.h"

namespace tensorkeep {
namespace {

/// At least what the length and the checksum of one stored string take.
constexpr std::uint64_t kStringOverhead = 14;

std::uint64_t total_length(const TensorView& strings) {
  std::uint64_t total = 0;
  const Strides strides = strings.strides.empty() ? dense_strides(strings.dtype, strings.shape) : strings.strides;
  for (std::int64_t position = element_count(strings.shape); position-- > 0;) {
    const auto* element = static_cast<const char*>(strings.data);
    std::int64_t rest = position;
    for (std::size_t axis = strides.size(); axis-- > 0; rest /= strings.shape[axis]) {
      element += rest % strings.shape[axis] * strides[axis];
    }
    total += reinterpret_cast<const std::string*>(element)->size();
  }
  return total;
}

/// Returns the placement to store: none if the slice is all of its tensor.
ShapeAndSlice checked_part(ShapeAndSlice part_of, DType dtype, const Shape& shape) {
  if (part_of.slice.empty() && part_of.shape.empty()) {
    return {};
  }
  byte_size(dtype, part_of.shape);
  const Box box = resolve(part_of.slice, part_of.shape);
  if (!covers(box, shape)) {
    throw InvalidArgumentError(fmt::format("a value of shape {} does not fit the slice {} of the shape {}",
                                           shape_text(shape), slice_text(box), shape_text(part_of.shape)));
  }
  return covers(box, part_of.shape) ? ShapeAndSlice() : std::move(part_of);
}

}  // namespace

WriteItem::WriteItem(std::string name, std::variant<TensorView, StreamedTensor> value, Placement placement)
    : name_(std::move(name)), value_(std::move(value)), shard_(placement.shard.value_or(kAnyShard)) {
  if (name_.empty()) {
    throw InvalidArgumentError("a tensor's name cannot be empty");
  }
  with_context(
      [&] { return "tensor " + quote(name_); },
      [&] {
        if (name_[0] == '\0') {
          throw InvalidArgumentError("a name cannot start with a NUL character, which marks the keys of slices");
        }
        if (placement.shard && (*placement.shard < 0 || *placement.shard >= limits::kShards)) {
          throw InvalidArgumentError(
              fmt::format("its shard is {}, but must be from 0 to {}", shard_, limits::kShards - 1));
        }
        const auto* view = std::get_if<TensorView>(&value_);
        const auto* stream = std::get_if<StreamedTensor>(&value_);
        if (view != nullptr) {
          validate(*view);
          dense_data_ = is_dense(*view) ? static_cast<const char*>(view->data) : nullptr;
        } else if (!stream->produce || !is_known(stream->dtype)) {
          throw InvalidArgumentError("a streamed value needs a dtype and a function that produces it");
        }
        bytes_ = byte_size(dtype(), shape());
        if (holds_strings(dtype())) {
          bytes_ = (view != nullptr ? total_length(*view) : stream->string_bytes) +
                   kStringOverhead * (element_count(shape()) + 1);
        }
        part_of_ = checked_part(std::move(placement.part_of), dtype(), shape());
      });
}

DType WriteItem::dtype() const {
  return std::visit([](const auto& value) { return value.dtype; }, value_);
}

const Shape& WriteItem::shape() const {
  return std::visit([](const auto& value) -> const Shape& { return value.shape; }, value_);
}

std::int64_t WriteItem::batch_elements() const {
  constexpr std::uint64_t kDefaultBatchBytes = std::uint64_t{1} << 20U;
  const auto* stream = std::get_if<StreamedTensor>(&value_);
  const std::uint64_t batch = stream != nullptr && stream->batch_bytes != 0 ? stream->batch_bytes : kDefaultBatchBytes;
  const std::uint64_t string_bytes =
      holds_strings(dtype()) ? bytes_ / std::max<std::int64_t>(element_count(shape()), 1) : 0;
  return static_cast<std::int64_t>(std::max<std::uint64_t>(batch / (element_size(dtype()) + string_bytes), 1));
}

void WriteItem::fetch(std::int64_t first, std::int64_t count, void* out) const {
  const std::size_t size = element_size(dtype());
  if (dense_data_ != nullptr && !holds_strings(dtype())) {
    std::memcpy(out, dense_data_ + first * size, count * size);
    return;
  }
  auto* next = static_cast<char*>(out);
  for (const Box& box : boxes_of_run(shape(), first, count)) {
    const MutableTensorView target{dtype(), shape_of(box), next};
    if (const auto* view = std::get_if<TensorView>(&value_)) {
      copy_elements(subview(*view, box), target);
    } else {
      std::get<StreamedTensor>(value_).produce(box, target);
    }
    next += volume(box) * size;
  }
}

void WriteItem::fetch_bytes(std::uint64_t offset, std::span<char> out) const {
  if (dense_data_ != nullptr) {
    std::memcpy(out.data(), dense_data_ + offset, out.size());
    return;
  }
  const std::size_t size = element_size(dtype());
  fetch(static_cast<std::int64_t>(offset / size), static_cast<std::int64_t>(out.size() / size), out.data());
}

void WriteItem::for_each_batch(const std::function<void(const void*, std::int64_t)>& visit) const {
  const std::int64_t total = element_count(shape());
  const std::int64_t batch = std::min(batch_elements(), total);
  const bool is_lent = dense_data_ != nullptr && holds_strings(dtype());
  Tensor buffer = is_lent ? Tensor() : allocate_tensor(dtype(), {batch});
  for (std::int64_t first = 0; first < total; first += batch) {
    const std::int64_t count = std::min(batch, total - first);
    if (is_lent) {
      visit(dense_data_ + first * element_size(dtype()), count);
    } else {
      fetch(first, count, buffer.data());
      visit(buffer.data(), count);
    }
  }
}

WriteItem WriteItem::part(const Box& box) const {
  Placement placement{.part_of = {full_shape(), offset_by(box, resolve(slice(), full_shape()))}};
  if (const auto* view = std::get_if<TensorView>(&value_)) {
    return {name_, subview(*view, box), std::move(placement)};
  }
  StreamedTensor stream = std::get<StreamedTensor>(value_);
  stream.string_bytes = stream.string_bytes / std::max<std::int64_t>(element_count(stream.shape), 1) * volume(box);
  stream.shape = shape_of(box);
  stream.produce = [box, whole = std::move(stream.produce)](const Slice& within, const MutableTensorView& out) {
    whole(offset_by(within, box), out);
  };
  return {name_, std::move(stream), std::move(placement)};
}

}  // namespace tensorkeep
