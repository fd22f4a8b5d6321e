#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "checkpoint/open_checkpoint.h"
#include "core/errors.h"
#include "core/text.h"
#include "engine/write/export_plan.h"
#include "tensor/cast.h"
#include "tensor/dtypes.h"
#include "tools/common/tool_input.h"
#include "tools/convert/convert_plan.h"

namespace tensorkeep {
namespace {

/// Whether ConvertOptions::cast to `to` applies to a tensor of `from`. A step counter is not a weight to be narrowed,
/// and a quantized value means nothing in another type.
bool is_same_kind(DType from, DType to) {
  const auto kind = [](DType dtype) {
    const NumberKind own = dtype_name(dtype).starts_with('q') ? NumberKind::kNone : traits_of(dtype).kind;
    return own == NumberKind::kUnsigned ? NumberKind::kSigned : own;
  };
  return kind(from) != NumberKind::kNone && kind(from) == kind(to);
}

void append_step(std::string& steps, const std::string& step) { steps.append(steps.empty() ? "" : ", ").append(step); }

/// Inputs are given by their position in ConvertPlan::inputs.
class InputMapper {
 public:
  InputMapper(const ConvertRequest& request, ConvertPlan& plan)
      : request_(request),
        options_(request.options),
        plan_(plan),
        taken_(plan.inputs.size()),
        rename_(request.rename, "rename"),
        transpose_(request.transpose, "transpose") {}

  void run() {
    plan_.outputs.reserve(plan_.inputs.size());
    if (!request_.rules.empty()) {
      apply_rules();
    }
    for (std::size_t input = 0; input < plan_.inputs.size(); ++input) {
      if (!taken_[input]) {
        add_outputs({&input, 1}, {}, {});
      }
    }
    rename_.require_each_matched(plan_);
    transpose_.require_each_matched(plan_);
    if (options_.cast && !cast_any_) {
      throw InvalidArgumentError(
          fmt::format("{}: cast {} matches no tensor, since it applies only to those of its own kind (floating, "
                      "integer or complex); a rules file can cast any",
                      plan_.reader.path(), dtype_name(*options_.cast)));
    }
  }

 private:
  const TensorInfo& info(std::size_t tensor) const { return plan_.reader.tensors()[tensor]; }
  const std::string& name_of(std::size_t input) const { return info(plan_.inputs[input].tensor).name; }

  void apply_rules() {
    for (const ConvertInput& input : plan_.inputs) {
      names_.push_back(plan_.renamable_names_of(input.tensor));
    }
    for (const Rule& rule : request_.rules) {
      if (!apply_rule(rule) && !rule.is_optional) {
        plan_.refuse_unmatched("the rule at " + rule.place);
      }
    }
    if (plan_.outputs.empty() &&
        std::ranges::any_of(request_.rules, [](const Rule& r) { return !r.targets.empty(); })) {
      throw InvalidArgumentError(
          fmt::format("{}: no rule maps any of its tensors; it may have another layout, or need the rules {}",
                      plan_.reader.path(), options_.reverse ? "not reversed" : "reversed"));
    }
    if (!dropped_.empty()) {
      warn(options_.io, listed_briefly(plan_.reader.path() + ": the rules drop", dropped_));
    }
    if (!options_.preset.empty()) {
      warn_of_untaken();
    }
  }

  void warn_of_untaken() const {
    std::vector<std::string> names;
    for (std::size_t input = 0; input < taken_.size(); ++input) {
      if (!taken_[input]) {
        names.push_back(quote(name_of(input)));
      }
    }
    if (!names.empty()) {
      warn(options_.io,
           listed_briefly(plan_.reader.path() + ": the preset does not know, and so copies unchanged,", names));
    }
  }

  /// Returns whether the rule matched.
  bool apply_rule(const Rule& rule) {
    bool matched = false;
    // Any of the names may start a group, so that a tensor whose partners are missing is noticed.
    for (const NamePattern& pattern : rule.patterns) {
      for (std::size_t input = 0; input < taken_.size(); ++input) {
        for (auto name = names_[input].begin(); !taken_[input] && name != names_[input].end(); ++name) {
          if (const auto values = pattern.named_groups(*name)) {
            matched = true;
            with_context([&] { return fmt::format("{}: tensor {}", rule.place, quote(name_of(input))); },
                         [&] { apply_to_group(rule, *values, input); });
          }
        }
      }
    }
    return matched;
  }

  void apply_to_group(const Rule& rule, const NameTemplate::Bindings& values, std::size_t matched) {
    std::vector<std::size_t> group;
    for (const NameTemplate& source : rule.sources) {
      group.push_back(rule.sources.size() == 1 ? matched : find_untaken(source.fill(values)));
      taken_[group.back()] = true;
    }
    std::vector<std::string> targets;
    for (const NameTemplate& target : rule.targets) {
      targets.push_back(target.fill(values));
    }
    if (!targets.empty()) {
      add_outputs(group, rule.steps, std::move(targets));
      return;
    }
    for (const std::size_t input : group) {
      dropped_.push_back(quote(name_of(input)));
      plan_.leave_out(plan_.inputs[input].tensor, "dropped by " + rule.place);
    }
  }

  std::size_t find_untaken(const std::string& name) {
    if (input_called_.empty()) {
      for (std::size_t input = 0; input < names_.size(); ++input) {
        for (const std::string& one : names_[input]) {
          input_called_.emplace(one, input);
        }
      }
    }
    const auto found = input_called_.find(name);
    if (found == input_called_.end() || taken_[found->second]) {
      throw InvalidArgumentError(fmt::format("it goes with {}, which {}", quote(name),
                                             found == input_called_.end() ? "is not there" : "is already used"));
    }
    return found->second;
  }

  /// A cast commutes with every other step, so it is done first, where the numbers are read.
  Lazy open_input(const ConvertInput& input, const RuleStep* rule_cast, Conversion::Written& written) {
    const TensorInfo& stored = info(input.value);
    require_readable(stored);
    written.sources.push_back(stored.name);
    DType dtype = rule_cast != nullptr ? rule_cast->dtype : info(input.tensor).dtype;
    if (rule_cast == nullptr && options_.cast && is_same_kind(dtype, *options_.cast)) {
      dtype = *options_.cast;
      cast_any_ = true;
    }
    Lazy value = plan_.value_of(stored);
    if (dtype == stored.dtype) {
      return value;
    }
    if (!is_numeric(stored.dtype) || !is_numeric(dtype)) {
      throw MismatchError(fmt::format("{} cannot be cast to {}", dtype_name(stored.dtype), dtype_name(dtype)));
    }
    written.steps = RuleStep{.kind = RuleStep::Kind::kCast, .dtype = dtype}.to_string();
    return lazy_cast(std::move(value), dtype, plan_.cast_lost[input.value]);
  }

  /// So that a size which no file bears out is refused before a file of that size is made.
  void require_readable(const TensorInfo& tensor) const {
    if (!options_.keep_slices || tensor.slices.empty()) {
      require_stored(plan_.reader, tensor);
      return;
    }
    std::vector<ReadRequest> requests;
    requests.reserve(tensor.slices.size());
    for (const Slice& slice : tensor.slices) {
      requests.push_back({tensor.name, slice});
    }
    OpenCheckpoint::of(plan_.reader).select(requests);
  }

  /// With no `targets`, the one input keeps its name.
  void add_outputs(std::span<const std::size_t> group, std::vector<RuleStep> steps, std::vector<std::string> targets) {
    const auto cast = std::ranges::find(steps, RuleStep::Kind::kCast, &RuleStep::kind);
    const RuleStep* rule_cast = cast == steps.end() ? nullptr : &*cast;

    ConvertOutput common{.written = {}, .value = {}, .tensor = plan_.inputs[group[0]].tensor};
    std::vector<Lazy> values;
    bool is_transposed = false;
    for (const std::size_t input : group) {
      values.push_back(open_input(plan_.inputs[input], rule_cast, common.written));
      is_transposed |= !request_.transpose.empty() && transpose_.match_any(plan_.names_of(plan_.inputs[input].tensor));
    }
    std::erase_if(steps, [](const RuleStep& step) { return step.kind == RuleStep::Kind::kCast; });
    if (is_transposed) {
      steps.push_back({RuleStep::Kind::kTranspose});
    }
    for (const RuleStep& step : steps) {
      step.apply(values, targets.size(), plan_.spill);
      append_step(common.written.steps, step.to_string());
    }
    common.is_sole = group.size() == 1 && values.size() == 1;
    common.keeps_layout = common.is_sole && steps.empty();
    for (std::size_t part = 0; part < values.size(); ++part) {
      add_output(common, std::move(values[part]),
                 targets.empty() ? std::nullopt : std::optional(std::move(targets[part])));
    }
  }

  void add_output(ConvertOutput output, Lazy value, std::optional<std::string> name) {
    if (!request_.rename.empty()) {
      if (auto renamed = rename_.rewrite(plan_.renamable_names_of(output.tensor), options_.rename)) {
        name = std::move(renamed);
      }
    }
    const ObjectPlace* place = plan_.place_of(output.tensor);
    const bool is_exported = place != nullptr && is_export(plan_.format);
    output.is_renamed = name.has_value();
    output.written.name = name.value_or(is_exported ? place->readable : info(output.tensor).name);
    output.written.dtype = value->dtype();
    output.written.shape = value->shape();
    output.value = std::move(value);
    plan_.outputs.push_back(std::move(output));
  }

  const ConvertRequest& request_;
  const ConvertOptions& options_;
  ConvertPlan& plan_;
  /// Whether a rule has used each input.
  std::vector<bool> taken_;
  /// What the rules may match for each input.
  std::vector<std::vector<std::string>> names_;
  std::unordered_map<std::string_view, std::size_t> input_called_;
  std::vector<std::string> dropped_;
  TrackedPatterns rename_;
  TrackedPatterns transpose_;
  bool cast_any_ = false;
};

}  // namespace

void map_inputs(const ConvertRequest& request, ConvertPlan& plan) { InputMapper(request, plan).run(); }

}  // namespace tensorkeep
