#include "tools/convert/output_builder.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/open_checkpoint.h"
#include "core/errors.h"
#include "core/text.h"
#include "tensor/cast.h"
#include "tensor/dtypes.h"
#include "tools/common/tool_input.h"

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

std::string cast_text(DType dtype) { return RuleStep{.kind = RuleStep::Kind::kCast, .dtype = dtype}.to_string(); }

/// Takes the cast out of `steps`, and returns its dtype.
std::optional<DType> extract_cast(std::vector<RuleStep>& steps) {
  const auto cast = std::ranges::find(steps, RuleStep::Kind::kCast, &RuleStep::kind);
  if (cast == steps.end()) {
    return std::nullopt;
  }
  const std::optional<DType> dtype = cast->dtype;
  steps.erase(cast);
  return dtype;
}

}  // namespace

OutputBuilder::OutputBuilder(const ConvertRequest& request, ConvertPlan& plan)
    : request_(request),
      options_(request.options),
      plan_(plan),
      rename_(request.rename, "rename"),
      transpose_(request.transpose, "transpose") {}

// A cast commutes with every step but a sum, so it is done first, where the numbers are read. A sum is taken in float64
// and cast afterwards, so that it is rounded once.
void OutputBuilder::add(std::span<const std::size_t> group, std::vector<RuleStep> steps,
                        std::vector<std::string> targets) {
  const bool shares = !steps.empty() && steps[0].shares_sources();
  const bool makes_constant = shares && steps[0].constant();
  const bool is_sum = std::ranges::any_of(steps, &RuleStep::is_sum);
  const std::optional<DType> rule_cast = extract_cast(steps);

  ConvertOutput common{.written = {}, .value = {}};
  std::vector<Lazy> values;
  if (makes_constant) {
    values.push_back(make_constant(steps[0], group, rule_cast));
    group = group.first(steps[0].dtype ? 0 : 1);
  } else {
    common.tensor = plan_.inputs[group[0]].tensor;
    for (const std::size_t position : group) {
      const ConvertInput& input = plan_.inputs[position];
      const TensorInfo& stored = plan_.tensors.info(input.value);
      common.written.sources.push_back(stored.name);
      values.push_back(is_sum ? open_term(input) : cast(open(input), dtype_for(input, rule_cast), input));
      if (!is_sum && values.back()->dtype() != stored.dtype) {
        common.written.steps = cast_text(values.back()->dtype());
      }
    }
  }
  bool is_transposed = false;
  for (const std::size_t input : group) {
    is_transposed |= !request_.transpose.empty() && transpose_.match_any(plan_.names_of(plan_.inputs[input]));
  }
  if (is_transposed) {
    steps.push_back({RuleStep::Kind::kTranspose});
  }
  for (const RuleStep& step : steps) {
    if (step.kind == RuleStep::Kind::kTranspose && !makes_constant && values[0]->shape().size() >= 4) {
      reversed_kernels_.push_back(plan_.quoted(plan_.inputs[group[0]]));
    }
    step.apply(values, targets.size(), plan_.spill);
    append_step(common.written.steps, step.to_string());
  }
  if (is_sum) {
    const ConvertInput& first = plan_.inputs[group[0]];
    const DType dtype = dtype_for(first, rule_cast);
    for (Lazy& value : values) {
      value = cast(value, dtype, first);
    }
    if (dtype != plan_.tensors.info(first.value).dtype) {
      append_step(common.written.steps, cast_text(dtype));
    }
  }

  common.is_sole = !shares && group.size() == 1 && values.size() == 1;
  common.keeps_layout = common.is_sole && steps.empty();
  for (std::size_t part = 0; part < values.size(); ++part) {
    std::optional<std::string> name = targets.empty() ? std::nullopt : std::optional(std::move(targets[part]));
    // A rename is meant for the tensor itself, and not for what other rules make beside it.
    name = shares ? name : name_for(plan_.inputs[group[0]], name);
    ConvertOutput& output = plan_.outputs.emplace_back(common);
    output.is_renamed = name.has_value();
    output.written.name = name                        ? *name
                          : plan_.uses_readable_names ? plan_.tensors.name(output.tensor.value())
                                                      : plan_.tensors.info(output.tensor.value()).name;
    output.written.dtype = values[part]->dtype();
    output.written.shape = values[part]->shape();
    output.value = std::move(values[part]);
  }
}

Lazy OutputBuilder::open(const ConvertInput& input) const {
  const TensorInfo& tensor = plan_.tensors.info(input.value);
  // A size which no file bears out is refused here, before a file of that size is made.
  if (!options_.keep_slices || tensor.slices.empty()) {
    require_stored(plan_.reader, tensor);
  } else {
    std::vector<ReadRequest> requests;
    requests.reserve(tensor.slices.size());
    for (const Slice& slice : tensor.slices) {
      requests.push_back({tensor.name, slice});
    }
    OpenCheckpoint::of(plan_.reader).select(requests);
  }
  return plan_.value_of(tensor);
}

void OutputBuilder::finish() const {
  rename_.require_each_matched(plan_);
  transpose_.require_each_matched(plan_);
  if (options_.cast && !has_kind_to_cast_) {
    throw InvalidArgumentError(
        fmt::format("{}: cast {} matches no tensor, since it applies only to those of its own kind (floating, "
                    "integer or complex); a rules file can cast any",
                    plan_.reader.path(), dtype_name(*options_.cast)));
  }
  if (options_.cast && !cast_any_) {
    const char* cause = is_same_kind(DType::kInt64, *options_.cast)
                            ? "only a rules file casts floats to integers, and each integer tensor"
                            : "each tensor of that kind";
    warn(options_.io, fmt::format("{}: nothing was cast, since {} is a counter or is {} already", plan_.reader.path(),
                                  cause, dtype_name(*options_.cast)));
  }
  if (!reversed_kernels_.empty()) {
    warn(options_.io,
         listed_briefly(
             plan_.reader.path() + ": reversing the axes of a convolution also swaps its height and width, in",
             reversed_kernels_) +
             "; from TensorFlow to PyTorch it takes the rule step 'permute 3 2 0 1', and back 'permute 2 3 1 0'");
  }
}

DType OutputBuilder::dtype_after_cast(DType dtype, std::optional<DType> rule_cast, bool is_counter) {
  if (rule_cast || !options_.cast || !is_same_kind(dtype, *options_.cast)) {
    return rule_cast.value_or(dtype);
  }
  has_kind_to_cast_ = true;
  cast_any_ |= !is_counter && dtype != *options_.cast;
  return is_counter ? dtype : *options_.cast;
}

DType OutputBuilder::dtype_for(const ConvertInput& input, std::optional<DType> rule_cast) {
  return dtype_after_cast(plan_.tensors.info(input.tensor).dtype, rule_cast,
                          plan_.tensors.purpose(input.tensor).is_counter);
}

Lazy OutputBuilder::cast(Lazy value, DType dtype, const ConvertInput& input) {
  if (dtype == value->dtype()) {
    return value;
  }
  if (!is_numeric(value->dtype()) || !is_numeric(dtype)) {
    throw MismatchError(fmt::format("{} cannot be cast to {}", dtype_name(value->dtype()), dtype_name(dtype)));
  }
  return lazy_cast(std::move(value), dtype, plan_.cast_lost[input.value]);
}

Lazy OutputBuilder::make_constant(const RuleStep& step, std::span<const std::size_t> group,
                                  std::optional<DType> rule_cast) {
  if (step.dtype) {
    const bool is_counter = traits_of(real_dtype_of(*step.dtype)).kind != NumberKind::kFloat;
    return lazy_constant(dtype_after_cast(*step.dtype, rule_cast, is_counter), step.numbers, step.constant().value());
  }
  const ConvertInput& input = plan_.inputs[group[0]];
  return lazy_constant(dtype_for(input, rule_cast), open(input)->shape(), step.constant().value());
}

Lazy OutputBuilder::open_term(const ConvertInput& input) {
  Lazy value = open(input);
  if (traits_of(value->dtype()).kind != NumberKind::kFloat) {
    throw MismatchError(fmt::format("only floating-point tensors can be added or subtracted, and {} is {}",
                                    plan_.quoted(input), dtype_name(value->dtype())));
  }
  return cast(std::move(value), DType::kFloat64, input);
}

std::optional<std::string> OutputBuilder::name_for(const ConvertInput& input,
                                                   const std::optional<std::string>& target) {
  if (!request_.rename.empty()) {
    if (auto renamed = rename_.rewrite(plan_.renamable_names_of(input), options_.rename)) {
      return renamed;
    }
  }
  return target || input.name.empty() ? target : input.name;
}

}  // namespace tensorkeep
