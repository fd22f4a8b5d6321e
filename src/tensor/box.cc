#include "tensor/box.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "core/limits.h"
#include "core/text.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

using BoxGroup = std::vector<std::size_t>;

std::int64_t end_of(const Extent& extent) { return extent.start + extent.length; }

/// A plane across one axis. Boxes that straddle it belong to both sides.
struct Cut {
  std::size_t axis = 0;
  std::int64_t at = 0;
  std::size_t larger_side = 0;
};

/// The cut that leaves the fewest boxes on its larger side. That is 0 if an axis alone keeps all boxes apart, and all
/// of them if no plane separates any two.
Cut best_cut(std::span<const Box> boxes, const BoxGroup& group) {
  Cut best{.larger_side = group.size()};
  std::vector<std::int64_t> starts(group.size());
  std::vector<std::int64_t> ends(group.size());
  for (std::size_t axis = 0; axis < boxes[group[0]].size(); ++axis) {
    std::ranges::transform(group, starts.begin(), [&](std::size_t box) { return boxes[box][axis].start; });
    std::ranges::transform(group, ends.begin(), [&](std::size_t box) { return end_of(boxes[box][axis]); });
    std::ranges::sort(starts);
    std::ranges::sort(ends);
    if (std::equal(ends.begin(), ends.end() - 1, starts.begin() + 1, std::less_equal<>())) {
      return {};
    }
    std::size_t ended = 0;
    for (std::size_t before = 1; before < group.size(); ++before) {
      while (ends[ended] <= starts[before]) {
        ++ended;
      }
      const std::size_t larger_side = std::max(before, group.size() - ended);
      if (starts[before] != starts[before - 1] && larger_side < best.larger_side) {
        best = {axis, starts[before], larger_side};
      }
    }
  }
  return best;
}

std::int64_t covered_volume(const Box& region, std::span<const Box> boxes) {
  std::int64_t covered = 0;
  for (const Box& box : boxes) {
    if (const std::optional<Box> common = intersect(region, box)) {
      covered += volume(*common);
    }
  }
  return covered;
}

}  // namespace

std::uint64_t byte_size(DType dtype, const Shape& shape) {
  if (shape.size() > limits::kRank) {
    throw UnsupportedError(fmt::format("a rank of {} is past the limit of {}", shape.size(), limits::kRank));
  }
  const bool is_empty = element_count(shape) == 0;
  auto bytes = static_cast<std::int64_t>(element_size(dtype));
  for (const std::int64_t size : shape) {
    if (size > 0 && __builtin_mul_overflow(bytes, size, &bytes)) {
      throw InvalidArgumentError(fmt::format("the shape {} has too many bytes to count", shape_text(shape)));
    }
  }
  return is_empty ? 0 : bytes;
}

Box whole_box(const Shape& shape) {
  Box box(shape.size());
  std::ranges::transform(shape, box.begin(), [](std::int64_t size) { return Extent{0, size}; });
  return box;
}

Box resolve(const Slice& slice, const Shape& shape) {
  Box box = whole_box(shape);
  if (!slice.empty() && slice.size() != shape.size()) {
    throw InvalidArgumentError(fmt::format("the slice {} has rank {}, but the shape {} has rank {}", slice_text(slice),
                                           slice.size(), shape_text(shape), shape.size()));
  }
  for (std::size_t axis = 0; axis < slice.size(); ++axis) {
    const Extent& extent = slice[axis];
    if (extent == Extent{}) {
      continue;
    }
    if (extent.start < 0 || extent.length < 0 || extent.start > shape[axis] ||
        extent.length > shape[axis] - extent.start) {
      throw InvalidArgumentError(
          fmt::format("the slice {} does not lie within the shape {}", slice_text(slice), shape_text(shape)));
    }
    box[axis] = extent;
  }
  return box;
}

Shape shape_of(const Box& box) {
  Shape shape(box.size());
  std::ranges::transform(box, shape.begin(), &Extent::length);
  return shape;
}

std::int64_t volume(const Box& box) {
  return std::accumulate(box.begin(), box.end(), std::int64_t{1},
                         [](std::int64_t product, const Extent& extent) { return product * extent.length; });
}

bool covers(const Box& box, const Shape& shape) { return std::ranges::equal(box, shape, {}, &Extent::length); }

std::optional<Box> intersect(const Box& a, const Box& b) {
  const auto common = [](const Extent& x, const Extent& y) {
    const std::int64_t start = std::max(x.start, y.start);
    return Extent{start, std::min(end_of(x), end_of(y)) - start};
  };
  if (!std::ranges::equal(a, b, [&](const Extent& x, const Extent& y) { return common(x, y).length > 0; })) {
    return std::nullopt;
  }
  Box box(a.size());
  std::ranges::transform(a, b, box.begin(), common);
  return box;
}

Box relative_to(Box box, const Box& origin) {
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    box[axis].start -= origin[axis].start;
  }
  return box;
}

Box offset_by(Box box, const Box& origin) {
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    box[axis].start += origin[axis].start;
  }
  return box;
}

std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const Box> boxes) {
  std::vector<BoxGroup> groups(1);
  for (std::size_t box = 0; box < boxes.size(); ++box) {
    if (volume(boxes[box]) > 0) {
      groups[0].push_back(box);
    }
  }
  while (!groups.empty()) {
    const BoxGroup group = std::move(groups.back());
    groups.pop_back();
    const Cut cut = group.size() < 2 ? Cut{} : best_cut(boxes, group);
    if (cut.larger_side == 0) {
      continue;
    }
    // Some plane separates any two disjoint boxes.
    if (cut.larger_side == group.size()) {
      return std::pair(group[0], group[1]);
    }
    std::ranges::copy_if(group, std::back_inserter(groups.emplace_back()),
                         [&](std::size_t box) { return boxes[box][cut.axis].start < cut.at; });
    std::ranges::copy_if(group, std::back_inserter(groups.emplace_back()),
                         [&](std::size_t box) { return end_of(boxes[box][cut.axis]) > cut.at; });
  }
  return std::nullopt;
}

std::optional<Box> find_hole(const Box& region, std::span<const Box> boxes) {
  if (covered_volume(region, boxes) == volume(region)) {
    return std::nullopt;
  }
  // Halving leads to one missing element...
  Box hole = region;
  for (Extent& extent : hole) {
    while (extent.length > 1) {
      const Extent both = extent;
      extent.length /= 2;
      if (covered_volume(hole, boxes) == volume(hole)) {
        extent = {end_of(extent), both.length - extent.length};
      }
    }
  }
  // ...which then grows along each axis until it meets a box.
  for (std::size_t axis = hole.size(); axis-- > 0;) {
    const std::int64_t missing = hole[axis].start;
    hole[axis] = region[axis];
    for (const Box& box : boxes) {
      if (intersect(hole, box)) {
        const std::int64_t start = box[axis].start < missing ? end_of(box[axis]) : hole[axis].start;
        const std::int64_t end = box[axis].start < missing ? end_of(hole[axis]) : box[axis].start;
        hole[axis] = {start, end - start};
      }
    }
  }
  return hole;
}

std::int64_t first_position(const Box& box, const Shape& shape) {
  std::int64_t position = 0;
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    position = position * shape[axis] + box[axis].start;
  }
  return position;
}

std::int64_t end_position(const Box& box, const Shape& shape) {
  std::int64_t position = 0;
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    position = position * shape[axis] + end_of(box[axis]) - 1;
  }
  return position + 1;
}

std::vector<Box> boxes_of_run(const Shape& shape, std::int64_t first, std::int64_t count) {
  std::vector<Box> boxes;
  while (count > 0) {
    // From the innermost axis outwards: whole axes while they fit, then part of one, then single indices.
    Box box(shape.size());
    std::int64_t position = first;
    std::int64_t taken = 1;
    bool whole_so_far = true;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      const std::int64_t index = position % shape[axis];
      position /= shape[axis];
      box[axis] = {index, whole_so_far ? std::clamp<std::int64_t>(count / taken, 1, shape[axis] - index) : 1};
      taken *= box[axis].length;
      whole_so_far = whole_so_far && box[axis].length == shape[axis];
    }
    boxes.push_back(std::move(box));
    first += taken;
    count -= taken;
  }
  return boxes;
}

Tiling::Tiling(Shape shape, std::int64_t max_elements) : shape_(std::move(shape)) {
  const std::int64_t total = element_count(shape_);
  if (total == 0 || shape_.empty()) {
    size_ = total;
    return;
  }
  max_elements = std::max<std::int64_t>(max_elements, 1);
  std::int64_t inner = total / shape_[0];
  while (inner > max_elements) {
    inner /= shape_[++axis_];
  }
  step_ = std::min(max_elements / inner, shape_[axis_]);
  tiles_along_axis_ = (shape_[axis_] - 1) / step_ + 1;
  size_ = total / inner / shape_[axis_] * tiles_along_axis_;
}

Box Tiling::operator[](std::int64_t index) const {
  Box box = whole_box(shape_);
  if (box.empty()) {
    return box;
  }
  const std::int64_t start = index % tiles_along_axis_ * step_;
  box[axis_] = {start, std::min(step_, shape_[axis_] - start)};
  index /= tiles_along_axis_;
  for (std::size_t axis = axis_; axis-- > 0;) {
    box[axis] = {index % shape_[axis], 1};
    index /= shape_[axis];
  }
  return box;
}

}  // namespace tensorkeep
