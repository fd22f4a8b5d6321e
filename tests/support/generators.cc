#include "support/generators.h"

#include <rapidcheck.h>

#include "tensor/dtypes.h"

namespace tensorkeep::test {

std::int64_t any_between(std::int64_t least, std::int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

DType any_dtype() { return known_dtypes()[any_between(0, std::ssize(known_dtypes()) - 1)].dtype; }

Shape any_shape(std::int64_t longest) {
  Shape shape(any_between(0, 3));
  for (std::int64_t& size : shape) {
    size = any_between(1, longest);
  }
  return shape;
}

Box any_box(const Shape& shape) {
  Box box;
  for (const std::int64_t size : shape) {
    const std::int64_t start = any_between(0, size - 1);
    box.push_back({start, any_between(1, size - start)});
  }
  return box;
}

std::vector<Box> any_partition(const Box& box) {
  std::vector<Box> parts = {box};
  for (std::int64_t cuts = box.empty() ? 0 : any_between(0, 12); cuts > 0; --cuts) {
    Box& part = parts[any_between(0, std::ssize(parts) - 1)];
    const std::int64_t axis = any_between(0, std::ssize(box) - 1);
    if (const Extent extent = part[axis]; extent.length > 1) {
      Box rest = part;
      part[axis].length = any_between(1, extent.length - 1);
      rest[axis] = {extent.start + part[axis].length, extent.length - part[axis].length};
      parts.push_back(rest);
    }
  }
  return parts;
}

}  // namespace tensorkeep::test
