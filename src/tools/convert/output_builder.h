#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tools/convert/convert_plan.h"

namespace tensorkeep {

/// Makes the outputs of a plan from its inputs: by the steps of a rule, and by the options that cast, transpose and
/// rename. Inputs are given by their position in ConvertPlan::inputs.
class OutputBuilder {
 public:
  OutputBuilder(const ConvertRequest& request, ConvertPlan& plan);

  /// Adds what `steps` make of `group`, under the names `targets`. With no `targets`, the one input keeps its name.
  void add(std::span<const std::size_t> group, std::vector<RuleStep> steps, std::vector<std::string> targets);

  /// The values of an input as they are stored.
  Lazy open(const ConvertInput& input) const;

  /// Refuses an option that has matched nothing, and warns of one that was probably not meant.
  void finish() const;

 private:
  DType dtype_after_cast(DType dtype, std::optional<DType> rule_cast, bool is_counter);
  DType dtype_for(const ConvertInput& input, std::optional<DType> rule_cast);
  Lazy cast(Lazy value, DType dtype, const ConvertInput& input);
  Lazy make_constant(const RuleStep& step, std::span<const std::size_t> group, std::optional<DType> rule_cast);
  Lazy open_term(const ConvertInput& input);
  std::optional<std::string> name_for(const ConvertInput& input, const std::optional<std::string>& target);

  const ConvertRequest& request_;
  const ConvertOptions& options_;
  ConvertPlan& plan_;
  /// Quoted names, for a warning.
  std::vector<std::string> reversed_kernels_;
  TrackedPatterns rename_;
  TrackedPatterns transpose_;
  bool has_kind_to_cast_ = false;
  bool cast_any_ = false;
};

}  // namespace tensorkeep
