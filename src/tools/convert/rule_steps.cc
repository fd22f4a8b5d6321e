#include "tools/convert/rule_steps.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>

#include "core/integers.h"
#include "core/limits.h"
#include "core/text.h"
#include "tensor/cast.h"
#include "tensor/dtypes.h"

namespace tensorkeep {
namespace {

using StepKind = RuleStep::Kind;
using StepNumbers = std::vector<std::int64_t>;

struct StepSyntax {
  std::string_view name;
  /// How many numbers it takes.
  std::size_t fewest;
  std::size_t most;
  std::string_view usage;
};

constexpr std::size_t kAnyCount = -1;

/// In the order of RuleStep::Kind.
constexpr std::array kStepSyntax = std::to_array<StepSyntax>({
    {"transpose", 0, 0, "transpose"},
    {"permute", 1, limits::kRank, "permute AXIS..."},
    {"reshape", 0, limits::kRank, "reshape SIZE... [from SIZE...]"},
    {"squeeze", 0, 1, "squeeze [AXIS]"},
    {"unsqueeze", 1, 1, "unsqueeze AXIS"},
    {"concatenate", 1, kAnyCount, "concatenate AXIS [SIZE...]"},
    {"split", 1, kAnyCount, "split AXIS [SIZE...]"},
    {"cast", 0, 0, "cast DTYPE [from DTYPE]"},
    {"reorder", 2, kAnyCount, "reorder AXIS BLOCK..."},
    {"add", 0, 0, "add"},
    {"subtract", 0, 0, "subtract"},
    {"zeros", 0, limits::kRank, "zeros [DTYPE SIZE...]"},
    {"ones", 0, limits::kRank, "ones [DTYPE SIZE...]"},
    {"copy", 0, 0, "copy"},
});

/// Commas and brackets count as spaces, so that a shape can be pasted.
StepNumbers parse_step_numbers(std::span<const std::string> words) {
  StepNumbers numbers;
  for (std::string word : words) {
    std::ranges::replace_if(
        word, [](char c) { return std::string_view("[]()").find(c) != std::string_view::npos; }, ',');
    for (const std::string_view digits : split_at(word, ',')) {
      if (digits.empty()) {
        continue;
      }
      const std::optional<std::int64_t> number = parse_integer<std::int64_t>(digits);
      if (!number) {
        throw InvalidArgumentError(fmt::format("{} is not a whole number", quote(digits)));
      }
      numbers.push_back(*number);
    }
  }
  return numbers;
}

void require_step_sizes(std::span<const std::int64_t> sizes, int most_unknown) {
  if (std::ranges::count(sizes, -1) > most_unknown || std::ranges::any_of(sizes, [](auto size) { return size < -1; })) {
    throw InvalidArgumentError(most_unknown == 0 ? "a size cannot be negative"
                                                 : "only one size can be -1, and none can be less");
  }
}

void require_each_once(StepNumbers numbers, std::string_view demand) {
  std::ranges::sort(numbers);
  if (numbers.front() != 0 || numbers.back() != std::ssize(numbers) - 1 ||
      std::ranges::adjacent_find(numbers) != numbers.end()) {
    throw InvalidArgumentError(fmt::format("{} from 0 to {} once", demand, numbers.size() - 1));
  }
}

void require_sound_numbers(const RuleStep& step) {
  if (step.kind == StepKind::kPermute) {
    require_each_once(step.numbers, "permute must list each axis");
  } else if (step.kind == StepKind::kReorder) {
    require_each_once({step.numbers.begin() + 1, step.numbers.end()}, "after its axis, reorder must list each block");
  } else if (step.constant() && step.dtype) {
    require_step_sizes(step.numbers, 0);
    byte_size(*step.dtype, step.numbers);
  } else if (step.kind == StepKind::kReshape) {
    require_step_sizes(step.numbers, 1);
    require_step_sizes(step.from_numbers.value_or(StepNumbers()), 1);
  } else if (step.kind == StepKind::kConcatenate || step.kind == StepKind::kSplit) {
    require_step_sizes(std::span(step.numbers).subspan(1), 0);
  }
}

/// A negative axis counts from the end.
std::size_t step_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) {
    throw MismatchError(fmt::format("there is no axis {}", axis));
  }
  return axis < 0 ? axis + count : axis;
}

std::vector<std::size_t> step_permutation(const RuleStep& step, std::size_t rank) {
  std::vector<std::size_t> axes(step.numbers.begin(), step.numbers.end());
  if (step.kind == StepKind::kTranspose) {
    axes.resize(rank);
    std::iota(axes.rbegin(), axes.rend(), 0);
  }
  if (axes.size() != rank) {
    throw MismatchError("the number of axes differs");
  }
  return axes;
}

Shape shape_after_reshape(Shape shape, std::int64_t count) {
  if (const auto unknown = std::ranges::find(shape, -1); unknown != shape.end()) {
    *unknown = 1;
    *unknown = count / std::max<std::int64_t>(element_count(shape), 1);
  }
  if (element_count(shape) != count) {
    throw MismatchError("the number of elements differs");
  }
  return shape;
}

Shape shape_after(const RuleStep& step, Shape shape) {
  if (step.kind == StepKind::kReshape) {
    return shape_after_reshape(step.numbers, element_count(shape));
  }
  if (step.kind == StepKind::kUnsqueeze) {
    shape.insert(shape.begin() + step_axis(step.numbers[0], shape.size() + 1), 1);
  } else if (step.numbers.empty()) {
    std::erase(shape, 1);
  } else if (const auto axis = shape.begin() + step_axis(step.numbers[0], shape.size()); *axis == 1) {
    shape.erase(axis);
  } else {
    throw MismatchError("the size of that axis is not 1");
  }
  return shape;
}

Lazy concatenate_values(const RuleStep& step, std::vector<Lazy> values) {
  const std::size_t axis = step_axis(step.numbers[0], values[0]->shape().size());
  for (std::size_t index = 0; index < values.size(); ++index) {
    Shape expected = values[0]->shape();
    const Shape& shape = values[index]->shape();
    expected[axis] = step.numbers.size() > 1 ? step.numbers[index + 1] : axis < shape.size() ? shape[axis] : 0;
    if (shape != expected || values[index]->dtype() != values[0]->dtype()) {
      throw MismatchError(fmt::format("part {} would have to be {} {}", index + 1, dtype_name(values[0]->dtype()),
                                      shape_text(expected)));
    }
  }
  return lazy_concatenated(std::move(values), axis);
}

void require_equal_parts(std::int64_t total, std::size_t parts) {
  if (total % static_cast<std::int64_t>(parts) != 0) {
    throw MismatchError(fmt::format("{} does not divide into {} equal parts", total, parts));
  }
}

std::vector<Lazy> split_value(const RuleStep& step, const Lazy& value, std::size_t parts) {
  const std::size_t axis = step_axis(step.numbers[0], value->shape().size());
  const std::int64_t total = value->shape()[axis];
  const bool is_even = step.numbers.size() == 1;
  require_equal_parts(total, is_even ? parts : 1);
  Box box = whole_box(value->shape());
  std::vector<Lazy> values;
  for (std::size_t part = 0; part < parts; ++part) {
    const std::int64_t left = total - box[axis].start;
    box[axis].length = is_even ? total / static_cast<std::int64_t>(parts) : step.numbers[part + 1];
    if (box[axis].length > left || (part + 1 == parts && box[axis].length != left)) {
      throw MismatchError(fmt::format("the sizes do not add up to {}", total));
    }
    values.push_back(lazy_part(value, box));
    box[axis].start += box[axis].length;
  }
  return values;
}

Lazy reorder_value(const RuleStep& step, const Lazy& value) {
  const std::size_t axis = step_axis(step.numbers[0], value->shape().size());
  std::vector<std::size_t> order(step.numbers.begin() + 1, step.numbers.end());
  require_equal_parts(value->shape()[axis], order.size());
  return lazy_reordered(value, axis, std::move(order));
}

Lazy sum_values(const RuleStep& step, std::vector<Lazy> values) {
  if (std::ranges::any_of(values, [&](const Lazy& value) { return value->shape() != values[0]->shape(); })) {
    throw MismatchError("the shapes differ");
  }
  return lazy_sum(std::move(values), step.kind == StepKind::kAdd ? 1 : -1);
}

Lazy value_after(const RuleStep& step, const Lazy& value, Spill& spill) {
  switch (step.kind) {
    case StepKind::kTranspose:
    case StepKind::kPermute:
      return spill.permuted(value, step_permutation(step, value->shape().size()));
    case StepKind::kReshape:
    case StepKind::kSqueeze:
    case StepKind::kUnsqueeze:
      return lazy_reshaped(value, shape_after(step, value->shape()));
    case StepKind::kReorder:
      return reorder_value(step, value);
    default:
      return value;
  }
}

std::vector<Lazy> values_after(const RuleStep& step, std::vector<Lazy> values, std::size_t parts, Spill& spill) {
  if (step.kind == StepKind::kConcatenate) {
    return {concatenate_values(step, std::move(values))};
  }
  if (step.is_sum()) {
    return {sum_values(step, std::move(values))};
  }
  if (step.kind == StepKind::kSplit) {
    return split_value(step, values[0], parts);
  }
  for (Lazy& value : values) {
    value = value_after(step, value, spill);
  }
  return values;
}

}  // namespace

RuleStep RuleStep::parse(std::span<const std::string> words) {
  const std::string name = words.empty() ? "" : words[0];
  const auto* syntax = std::ranges::find(kStepSyntax, name, &StepSyntax::name);
  if (syntax == kStepSyntax.end()) {
    std::array<std::string_view, kStepSyntax.size()> names;
    std::ranges::transform(kStepSyntax, names.begin(), &StepSyntax::name);
    throw InvalidArgumentError(fmt::format("{} is not a step; these are: {}", quote(name), fmt::join(names, ", ")));
  }
  const auto require = [&](bool fits) {
    if (!fits) {
      throw InvalidArgumentError(fmt::format("write this step as: {}", syntax->usage));
    }
  };
  RuleStep step{static_cast<Kind>(syntax - kStepSyntax.begin())};
  const auto from = std::ranges::find(words, "from");
  const bool has_from = from != words.end();
  const std::span<const std::string> arguments(words.begin() + 1, from);
  const std::span<const std::string> from_arguments(has_from ? from + 1 : from, words.end());
  if (step.kind == Kind::kCast) {
    require(arguments.size() == 1 && (!has_from || from_arguments.size() == 1));
    step.dtype = parse_numeric_dtype(arguments[0]);
    step.from_dtype = has_from ? std::optional(parse_numeric_dtype(from_arguments[0])) : std::nullopt;
    return step;
  }
  if (step.constant() && !arguments.empty()) {
    require(std::isalpha(static_cast<unsigned char>(arguments[0][0])) != 0);
    step.dtype = parse_numeric_dtype(arguments[0]);
  }
  step.numbers = parse_step_numbers(arguments.subspan(step.dtype ? 1 : 0));
  step.from_numbers = has_from ? std::optional(parse_step_numbers(from_arguments)) : std::nullopt;
  require(step.numbers.size() >= syntax->fewest && step.numbers.size() <= syntax->most &&
          (!has_from || step.kind == Kind::kReshape));
  require_sound_numbers(step);
  return step;
}

RuleStep RuleStep::inverse() const {
  const auto require = [&](bool is_said, std::string_view what) {
    if (!is_said) {
      throw InvalidArgumentError(fmt::format("'{}' cannot be reversed without {}", to_string(), what));
    }
  };
  switch (kind) {
    case Kind::kPermute: {
      const std::vector<std::size_t> axes = inverse_permutation({numbers.begin(), numbers.end()});
      return {kind, {axes.begin(), axes.end()}};
    }
    case Kind::kReshape:
      require(from_numbers.has_value(), "'from' and the sizes on the left");
      return {kind, from_numbers.value_or(numbers)};
    case Kind::kSqueeze:
      require(!numbers.empty(), "its axis");
      return {Kind::kUnsqueeze, numbers};
    case Kind::kUnsqueeze:
      return {Kind::kSqueeze, numbers};
    case Kind::kConcatenate:
      return {Kind::kSplit, numbers};
    case Kind::kSplit:
      return {Kind::kConcatenate, numbers};
    case Kind::kCast:
      require(from_dtype.has_value(), "'from' and the dtype on the left");
      return {.kind = kind, .dtype = from_dtype};
    case Kind::kReorder: {
      const std::vector<std::size_t> order = inverse_permutation({numbers.begin() + 1, numbers.end()});
      RuleStep back = *this;
      std::ranges::copy(order, back.numbers.begin() + 1);
      return back;
    }
    case Kind::kAdd:
    case Kind::kSubtract:
    case Kind::kCopy:
      throw InvalidArgumentError(
          fmt::format("'{}' cannot be reversed; give this rule the arrow ->, and write the way back as rules with <-",
                      to_string()));
    default:
      return *this;
  }
}

std::string RuleStep::to_string() const {
  std::string text(kStepSyntax.at(static_cast<std::size_t>(kind)).name);
  if (dtype) {
    text += fmt::format(" {}", dtype_name(*dtype));
  }
  const std::size_t shown = std::min<std::size_t>(numbers.size(), limits::kRank);
  for (const std::int64_t number : std::span(numbers).first(shown)) {
    text += fmt::format(" {}", number);
  }
  return shown < numbers.size() ? text + " ..." : text;
}

void RuleStep::apply(std::vector<Lazy>& values, std::size_t parts, Spill& spill) const {
  try {
    values = values_after(*this, values, parts, spill);
  } catch (const MismatchError& error) {
    std::string shapes;
    for (const Lazy& value : values) {
      shapes.append(shapes.empty() ? "" : ", ").append(shape_text(value->shape()));
    }
    throw MismatchError(fmt::format("'{}' does not fit {}: {}", to_string(), shapes, error.what()));
  }
}

DType parse_numeric_dtype(std::string_view name) {
  if (const std::optional<DType> dtype = dtype_from_name(name); dtype && is_numeric(*dtype)) {
    return *dtype;
  }
  for (const auto& [brief, full] :
       {std::pair<std::string_view, std::string_view>{"fp", "float"}, {"f", "float"}, {"bf", "bfloat"}}) {
    const std::string meant = name.starts_with(brief) ? fmt::format("{}{}", full, name.substr(brief.size())) : "";
    if (dtype_from_name(meant)) {
      throw InvalidArgumentError(fmt::format("{} is not a numeric dtype; did you mean {}?", quote(name), quote(meant)));
    }
  }
  std::string names;
  for (const DTypeTraits& traits : known_dtypes()) {
    if (is_numeric(traits.dtype)) {
      names.append(names.empty() ? "" : ", ").append(traits.name);
    }
  }
  throw InvalidArgumentError(fmt::format("{} is not a numeric dtype; these are: {}", quote(name), names));
}

}  // namespace tensorkeep
