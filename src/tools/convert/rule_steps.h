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
  enum class Kind {
    kTranspose,
    kPermute,
    kReshape,
    kSqueeze,
    kUnsqueeze,
    kConcatenate,
    kSplit,
    kCast,
    kReorder,
    kAdd,
    kSubtract,
    kZeros,
    kOnes,
    kCopy,
  };

  Kind kind = Kind::kTranspose;
  /// Its arguments, and those after "from" if it has any.
  std::vector<std::int64_t> numbers{};
  std::optional<std::vector<std::int64_t>> from_numbers{};
  /// A cast has one, and so has a constant that does not take its dtype and shape from a source.
  std::optional<DType> dtype{};
  std::optional<DType> from_dtype{};

  /// From a name and arguments. Throws InvalidArgumentError.
  static RuleStep parse(std::span<const std::string> words);

  bool is_sum() const { return kind == Kind::kAdd || kind == Kind::kSubtract; }

  /// For `zeros` and `ones`, the number that they fill a tensor with.
  std::optional<double> constant() const {
    return kind == Kind::kZeros ? std::optional(0.0) : kind == Kind::kOnes ? std::optional(1.0) : std::nullopt;
  }

  /// Whether a rule that starts with it leaves its sources to other rules.
  bool shares_sources() const { return constant() || kind == Kind::kCopy; }

  /// The step that undoes this one. Throws InvalidArgumentError if it says too little for that.
  RuleStep inverse() const;

  /// As a rules file spells it, without "from" and with a long list of numbers cut short.
  std::string to_string() const;

  /// Changes `values`; a split makes `parts` of its one input, and a sum takes float64. Casts and constants are left to
  /// the caller, who opens the values. Throws MismatchError if the step does not fit a shape.
  void apply(std::vector<Lazy>& values, std::size_t parts, Spill& spill) const;
};

/// Throws InvalidArgumentError unless `name` is that of a numeric dtype.
DType parse_numeric_dtype(std::string_view name);

}  // namespace tensorkeep
