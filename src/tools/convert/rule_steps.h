#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/common/tensor_expression.h"
#include "tools/convert/spill.h"

namespace tensorkeep {

/// One thing that a rule does to the values of its tensors.
struct RuleStep {
  enum class Kind { kTranspose, kPermute, kReshape, kSqueeze, kUnsqueeze, kConcatenate, kSplit, kCast };

  Kind kind = Kind::kTranspose;
  /// Its arguments, and those after "from" if it has any.
  std::vector<std::int64_t> numbers{};
  std::optional<std::vector<std::int64_t>> from_numbers{};
  DType dtype = DType::kFloat32;
  std::optional<DType> from_dtype{};

  /// From a name and arguments. Throws InvalidArgumentError.
  static RuleStep parse(std::span<const std::string> words);

  /// The step that undoes this one. Throws InvalidArgumentError if it says too little for that.
  RuleStep inverse() const;

  /// As a rules file spells it, without "from".
  std::string to_string() const;

  /// Changes the layout of `values`; a split makes `parts` of its one input. A cast is left to the caller, who does it
  /// first. Throws MismatchError if the step does not fit a shape.
  void apply(std::vector<Lazy>& values, std::size_t parts, Spill& spill) const;
};

/// Throws InvalidArgumentError unless `name` is that of a numeric dtype.
DType parse_numeric_dtype(std::string_view name);

}  // namespace tensorkeep
