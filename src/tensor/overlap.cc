#include "tensor/overlap.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>

#include "tensor/copy.h"

namespace tensorkeep {
namespace {

/// The bytes of a view, whatever their order: one run, repeated along each axis.
struct Footprint {
  struct Axis {
    std::uint64_t stride;
    std::uint64_t count;
  };

  std::size_t position = 0;
  std::uint64_t start = 0;
  std::uint64_t run = 0;
  /// By rising stride.
  std::vector<Axis> axes{};
  bool may_overlap_itself = false;

  std::uint64_t end() const {
    std::uint64_t reach = start + run;
    for (const auto [stride, count] : axes) {
      reach += stride * (count - 1);
    }
    return reach;
  }
};

/// `view` must have elements.
Footprint footprint_of(const MutableTensorView& view, std::size_t position) {
  Footprint print{position, reinterpret_cast<std::uintptr_t>(view.data), element_size(view.dtype)};
  if (view.strides.empty()) {
    print.run *= element_count(view.shape);
    return print;
  }
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (const std::int64_t count = view.shape[axis]; count > 1) {
      print.start += std::min<std::int64_t>(view.strides[axis], 0) * (count - 1);
      print.axes.push_back(
          {static_cast<std::uint64_t>(std::abs(view.strides[axis])), static_cast<std::uint64_t>(count)});
    }
  }
  std::ranges::sort(print.axes, {}, &Footprint::Axis::stride);
  std::uint64_t reach = print.run;
  for (const auto [stride, count] : print.axes) {
    print.may_overlap_itself |= stride < reach;
    reach += stride * (count - 1);
  }
  return print;
}

/// Takes the addresses of interleaved footprints modulo their longest stride, which lays the rows of a matrix over each
/// other. Those that are apart afterwards were apart before. Returns false, leaving nonsense, if that shows nothing.
bool fold_rows(std::span<Footprint> prints) {
  std::uint64_t period = 0;
  for (const Footprint& print : prints) {
    period = std::max(period, print.axes.empty() ? 0 : print.axes.back().stride);
  }
  const std::uint64_t origin = prints[0].start;
  return period > 0 && std::ranges::all_of(prints, [&](Footprint& print) {
           std::erase_if(print.axes, [&](const Footprint::Axis& axis) { return axis.stride == period; });
           print.start = (print.start - origin) % period;
           return print.end() <= period;
         });
}

void gather_sharing_groups(std::span<Footprint> prints, std::vector<std::vector<std::size_t>>& groups) {
  std::ranges::sort(prints, {}, &Footprint::start);
  while (!prints.empty()) {
    std::size_t count = 1;
    for (std::uint64_t end = prints[0].end(); count < prints.size() && prints[count].start < end; ++count) {
      end = std::max(end, prints[count].end());
    }
    const std::span<Footprint> interleaved = prints.first(count);
    prints = prints.subspan(count);
    if (count > 1 && fold_rows(interleaved)) {
      gather_sharing_groups(interleaved, groups);
    } else if (count > 1 || interleaved[0].may_overlap_itself) {
      std::vector<std::size_t>& group = groups.emplace_back(count);
      std::ranges::transform(interleaved, group.begin(), &Footprint::position);
      std::ranges::sort(group);
    }
  }
}

}  // namespace

bool may_overlap_itself(const MutableTensorView& view) {
  return element_count(view.shape) > 0 && footprint_of(view, 0).may_overlap_itself;
}

std::vector<std::vector<std::size_t>> find_sharing_groups(std::span<const MutableTensorView> views) {
  std::vector<Footprint> prints;
  prints.reserve(views.size());
  for (std::size_t position = 0; position < views.size(); ++position) {
    if (element_count(views[position].shape) > 0) {
      prints.push_back(footprint_of(views[position], position));
    }
  }
  std::vector<std::vector<std::size_t>> groups;
  gather_sharing_groups(prints, groups);
  return groups;
}

bool touches(const MutableTensorView& view, const void* address, std::size_t size) {
  const std::int64_t count = element_count(view.shape);
  const auto start = reinterpret_cast<std::uintptr_t>(address);
  const auto meets = [&](std::uint64_t from, std::uint64_t to) { return from < start + size && start < to; };
  if (count == 0) {
    return false;
  }
  if (const Footprint print = footprint_of(view, 0); print.axes.empty() || !meets(print.start, print.end())) {
    return meets(print.start, print.end());
  }
  for (std::int64_t position = 0; position < count; ++position) {
    const auto element = reinterpret_cast<std::uintptr_t>(address_of_element(view, position));
    if (meets(element, element + element_size(view.dtype))) {
      return true;
    }
  }
  return false;
}

const char* address_of_element(const MutableTensorView& view, std::int64_t position) {
  const auto* element = static_cast<const char*>(view.data);
  if (view.strides.empty()) {
    return element + position * element_size(view.dtype);
  }
  for (std::size_t axis = view.shape.size(); axis-- > 0; position /= view.shape[axis]) {
    element += position % view.shape[axis] * view.strides[axis];
  }
  return element;
}

}  // namespace tensorkeep
