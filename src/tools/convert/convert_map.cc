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

/// Whether ConvertOptions::cast to `to` applies to a tensor of `from`. A quantized value means nothing in another type.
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
        note_if_unmatched(input);
        add_outputs({&input, 1}, {}, {});
      }
    }
    report_unmatched();
    rename_.require_each_matched(plan_);
    transpose_.require_each_matched(plan_);
    if (options_.cast && !has_kind_to_cast_) {
      throw InvalidArgumentError(
          fmt::format("{}: cast {} matches no tensor, since it applies only to those of its own kind (floating, "
                      "integer or complex); a rules file can cast any",
                      plan_.reader.path(), dtype_name(*options_.cast)));
    }
    if (options_.cast && !cast_any_) {
      warn(options_.io,
           fmt::format("{}: nothing was cast, since each tensor of that kind is a counter or is {} already",
                       plan_.reader.path(), dtype_name(*options_.cast)));
    }
    if (!reversed_kernels_.empty()) {
      warn(options_.io,
           listed_briefly(
               plan_.reader.path() + ": reversing the axes of a convolution also swaps its height and width, in",
               reversed_kernels_) +
               "; from TensorFlow to PyTorch it takes the rule step 'permute 3 2 0 1', and back 'permute 2 3 1 0'");
    }
  }

 private:
  const TensorInfo& info(std::size_t tensor) const { return plan_.reader.tensors()[tensor]; }
  std::string quoted(std::size_t input) const {
    const ConvertInput& found = plan_.inputs[input];
    return found.name.empty() ? plan_.quoted(found.tensor) : quote(found.name);
  }

  void apply_rules() {
    const std::vector<std::vector<std::size_t>> matches = find_matches();
    std::span<const std::vector<std::size_t>> rest = matches;
    for (const Rule& rule : request_.rules) {
      if (!apply_rule(rule, rest.first(rule.patterns.size())) && !rule.is_optional) {
        plan_.refuse_unmatched("the rule at " + rule.place, rule.sources[0].fill({}));
      }
      rest = rest.subspan(rule.patterns.size());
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
  }

  /// For each pattern of each rule in turn, the inputs that it matches.
  std::vector<std::vector<std::size_t>> find_matches() {
    std::vector<NamePattern> all;
    for (const Rule& rule : request_.rules) {
      all.insert(all.end(), rule.patterns.begin(), rule.patterns.end());
    }
    const PatternSet patterns(std::move(all));
    std::vector<std::vector<std::size_t>> matches(patterns.size());
    for (std::size_t input = 0; input < plan_.inputs.size(); ++input) {
      for (const std::size_t pattern :
           patterns.matching(names_.emplace_back(plan_.renamable_names_of(plan_.inputs[input])))) {
        matches[pattern].push_back(input);
      }
    }
    return matches;
  }

  /// Slots and the descriptions of objects follow the rest, so no rule need name them.
  void note_if_unmatched(std::size_t input) {
    if (!request_.rules.empty() && !plan_.fills_template && !names_[input].empty() &&
        !plan_.tensors.purpose(plan_.inputs[input].tensor).is_structure &&
        request_.rename.matching(names_[input]).empty()) {
      unmatched_.push_back(quoted(input));
    }
  }

  void report_unmatched() const {
    if (unmatched_.empty()) {
      return;
    }
    const std::string lead =
        plan_.reader.path() + (options_.rules.empty() ? ": the preset does not know" : ": no rule matches");
    if (options_.strict) {
      throw InvalidArgumentError(listed_briefly(lead, unmatched_));
    }
    warn(options_.io, listed_briefly(lead + (options_.rules.empty() ? ", and so copies unchanged,"
                                                                    : " these, so they are copied unchanged:"),
                                     unmatched_));
  }

  /// Returns whether the rule matched. `matches` has the inputs for each of its patterns.
  bool apply_rule(const Rule& rule, std::span<const std::vector<std::size_t>> matches) {
    bool matched = false;
    // Any of the names may start a group, so that a tensor whose partners are missing is noticed.
    for (std::size_t pattern = 0; pattern < matches.size(); ++pattern) {
      for (const std::size_t input : matches[pattern]) {
        for (auto name = names_[input].begin(); !taken_[input] && name != names_[input].end(); ++name) {
          if (const auto values = rule.patterns[pattern].named_groups(*name)) {
            matched = true;
            with_context([&] { return fmt::format("{}: tensor {}", rule.place, quoted(input)); },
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
      dropped_.push_back(quoted(input));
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
      has_kind_to_cast_ = true;
      dtype = plan_.tensors.purpose(input.tensor).is_counter ? dtype : *options_.cast;
      cast_any_ |= dtype != stored.dtype;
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
      is_transposed |= !request_.transpose.empty() && transpose_.match_any(plan_.names_of(plan_.inputs[input]));
    }
    std::erase_if(steps, [](const RuleStep& step) { return step.kind == RuleStep::Kind::kCast; });
    if (is_transposed) {
      steps.push_back({RuleStep::Kind::kTranspose});
    }
    for (const RuleStep& step : steps) {
      if (step.kind == RuleStep::Kind::kTranspose && values[0]->shape().size() >= 4) {
        reversed_kernels_.push_back(quoted(group[0]));
      }
      step.apply(values, targets.size(), plan_.spill);
      append_step(common.written.steps, step.to_string());
    }
    common.is_sole = group.size() == 1 && values.size() == 1;
    common.keeps_layout = common.is_sole && steps.empty();
    for (std::size_t part = 0; part < values.size(); ++part) {
      add_output(plan_.inputs[group[0]], common, std::move(values[part]),
                 targets.empty() ? std::nullopt : std::optional(std::move(targets[part])));
    }
  }

  void add_output(const ConvertInput& input, ConvertOutput output, Lazy value, std::optional<std::string> name) {
    if (!request_.rename.empty()) {
      if (auto renamed = rename_.rewrite(plan_.renamable_names_of(input), options_.rename)) {
        name = std::move(renamed);
      }
    }
    if (!name && !input.name.empty()) {
      name = input.name;
    }
    output.is_renamed = name.has_value();
    output.written.name =
        name.value_or(plan_.uses_readable_names ? plan_.tensors.name(output.tensor) : info(output.tensor).name);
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
  /// These three hold quoted names, for warnings.
  std::vector<std::string> dropped_;
  std::vector<std::string> unmatched_;
  std::vector<std::string> reversed_kernels_;
  TrackedPatterns rename_;
  TrackedPatterns transpose_;
  bool has_kind_to_cast_ = false;
  bool cast_any_ = false;
};

}  // namespace

void map_inputs(const ConvertRequest& request, ConvertPlan& plan) { InputMapper(request, plan).run(); }

}  // namespace tensorkeep
