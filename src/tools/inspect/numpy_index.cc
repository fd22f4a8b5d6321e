#include "tools/inspect/numpy_index.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>

#include "core/static_regex.h"
#include "core/text.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

/// Adds the next axis, of `size`, to `part`.
void index_axis(const std::string& item, std::int64_t size, IndexedPart& part) {
  static constinit StaticRegex single(R"(\s*(-?\d{1,18})\s*)");
  static constinit StaticRegex range(R"(\s*(-?\d{1,18})?\s*:\s*(-?\d{1,18})?\s*)");
  const auto position = [size](const std::string& digits) -> std::int64_t {
    const std::int64_t index = std::stoll(digits);
    return index < 0 ? index + size : index;
  };
  std::string first;
  std::string last;
  if (RE2::FullMatch(item, *single, &first)) {
    if (position(first) < 0 || position(first) >= size) {
      throw InvalidArgumentError(fmt::format("the index {} is outside an axis of size {}", first, size));
    }
    part.box.push_back({position(first), 1});
  } else if (RE2::FullMatch(item, *range, &first, &last)) {
    const std::int64_t start = first.empty() ? 0 : std::clamp<std::int64_t>(position(first), 0, size);
    const std::int64_t end = last.empty() ? size : std::clamp(position(last), start, size);
    part.box.push_back({start, end - start});
    part.shape.push_back(end - start);
  } else {
    throw InvalidArgumentError(
        fmt::format("expected an index or a range with no step, such as 2:5, but found {}", quote(item)));
  }
}

}  // namespace

IndexedPart parse_index(std::string_view text, const Shape& shape) {
  static constinit StaticRegex tensorflow_notation(R"((\d+ )+(-|\d+,\d+)(:(-|\d+,\d+))*)");
  if (RE2::FullMatch(std::string(text), *tensorflow_notation)) {
    const ShapeAndSlice parsed = ShapeAndSlice::parse(text);
    if (parsed.shape != shape) {
      throw MismatchError(fmt::format("its shape is {}, but {} is a slice of {}", shape_text(shape), quote(text),
                                      shape_text(parsed.shape)));
    }
    const Box box = resolve(parsed.slice, shape);
    return {box, shape_of(box)};
  }

  if (text.starts_with('[') && text.ends_with(']')) {
    text = text.substr(1, text.size() - 2);
  }
  static constinit StaticRegex ellipsis(R"(\s*\.\.\.\s*)");
  std::vector<std::string_view> items = split_at(text, ',');
  if (items.back().find_first_not_of(' ') == std::string_view::npos) {
    items.pop_back();
  }
  auto rest =
      std::ranges::find_if(items, [](std::string_view item) { return RE2::FullMatch(std::string(item), *ellipsis); });
  if (rest != items.end()) {
    rest = items.erase(rest);
  }
  if (items.size() > shape.size()) {
    throw InvalidArgumentError(fmt::format("{} has too many indices for the shape {}", quote(text), shape_text(shape)));
  }
  items.insert(rest, shape.size() - items.size(), ":");
  IndexedPart part;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    index_axis(std::string(items[axis]), shape[axis], part);
  }
  return part;
}

}  // namespace tensorkeep
