#include "tensorkeep/slice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/errors.h"
#include "core/integers.h"
#include "core/text.h"
#include "tensor/box.h"

namespace tensorkeep {
namespace {

/// TensorFlow overlooks doubled and trailing separators between extents and within one.
std::vector<std::string_view> split_skipping_empty(std::string_view text, char separator) {
  std::vector<std::string_view> parts = split_at(text, separator);
  std::erase(parts, std::string_view());
  return parts;
}

std::int64_t parse_size(std::string_view text) {
  const std::int64_t value = parse_integer<std::int64_t>(text).value_or(-1);
  if (value < 0) {
    throw InvalidArgumentError(fmt::format("expected a number from 0 up, but found {}", quote(text)));
  }
  return value;
}

Extent parse_extent(std::string_view text) {
  if (text == "-") {
    return {};
  }
  const std::vector<std::string_view> numbers = split_skipping_empty(text, ',');
  if (numbers.size() != 2) {
    throw InvalidArgumentError(fmt::format("expected 'start,length' or '-', but found {}", quote(text)));
  }
  const Extent extent{parse_size(numbers[0]), parse_size(numbers[1])};
  if (extent.length == 0) {
    throw InvalidArgumentError(fmt::format("the length in {} must be at least 1", quote(text)));
  }
  return extent;
}

}  // namespace

std::int64_t element_count(const Shape& shape) {
  // The sizes other than 0 must have a product too, or strides could not be computed.
  std::int64_t product = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) {
      throw InvalidArgumentError(fmt::format("the shape {} has a negative size", shape_text(shape)));
    }
    if (size > 0 && __builtin_mul_overflow(product, size, &product)) {
      throw InvalidArgumentError(fmt::format("the shape {} has too many elements to count", shape_text(shape)));
    }
  }
  return std::ranges::find(shape, 0) == shape.end() ? product : 0;
}

ShapeAndSlice ShapeAndSlice::parse(std::string_view text) {
  ShapeAndSlice result;
  if (text.empty()) {
    return result;
  }
  with_context([&] { return "shape_and_slice " + quote(text); },
               [&] {
                 const std::vector<std::string_view> words = split_at(text, ' ');
                 if (words.size() < 2 || words.back().find_first_not_of(':') == std::string_view::npos) {
                   throw InvalidArgumentError("expected the full shape and then the extents, as in '4 6 1,2:-'");
                 }
                 std::transform(words.begin(), words.end() - 1, std::back_inserter(result.shape), parse_size);
                 std::ranges::transform(split_skipping_empty(words.back(), ':'), std::back_inserter(result.slice),
                                        parse_extent);
                 element_count(result.shape);
                 resolve(result.slice, result.shape);
               });
  return result;
}

std::string ShapeAndSlice::to_string() const {
  if (slice.empty()) {
    return "";
  }
  std::vector<std::string> extents;
  for (const Extent& extent : slice) {
    extents.push_back(extent == Extent{} ? "-" : fmt::format("{},{}", extent.start, extent.length));
  }
  return fmt::format("{} {}", fmt::join(shape, " "), fmt::join(extents, ":"));
}

}  // namespace tensorkeep
