#include <fmt/core.h>

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"
#include "tools/convert/convert_plan.h"

namespace tensorkeep {
namespace {

class InputSelector {
 public:
  InputSelector(const ConvertRequest& request, ConvertPlan& plan)
      : request_(request),
        options_(request.options),
        plan_(plan),
        tensors_(plan.tensors),
        include_(request.include, "include"),
        exclude_(request.exclude, "exclude") {}

  void run() {
    find_averages();
    std::vector<bool> is_member(tensors_.size());
    for (const ConvertScope::Member& member : plan_.scope.members) {
      is_member[member.tensor] = true;
      consider({member.tensor, member.tensor, member.name});
    }
    for (std::size_t tensor = 0; tensor < is_member.size(); ++tensor) {
      if (!is_member[tensor]) {
        plan_.leave_out(tensor, "is not in " + options_.from);
      }
    }
    include_.require_each_matched(plan_);
    exclude_.require_each_matched(plan_);
    emit_warnings();
  }

 private:
  void find_averages() {
    for (const auto& [weight, average] : plan_.scope.averages) {
      if (const auto [entry, is_new] = average_of_.emplace(weight, average); !is_new && options_.promote_averages) {
        throw InvalidArgumentError(
            fmt::format("{}: {} has two moving averages, {} and {}; exclude the weight and rename one",
                        plan_.reader.path(), plan_.quoted(weight), plan_.quoted(entry->second), plan_.quoted(average)));
      }
    }
    for (const ConvertScope::Member& member : plan_.scope.members) {
      const Purpose& purpose = tensors_.purpose(member.tensor);
      const std::optional<std::string> weight = purpose.role == Role::kMovingAverage && !purpose.weight
                                                    ? name_of_absent_weight(tensors_.name(member.tensor))
                                                    : std::nullopt;
      if (weight && !tensors_.find(*weight)) {
        absent_weight_of_.emplace(member.tensor, name_of_absent_weight(member.name).value_or(*weight));
      }
    }
    if (options_.promote_averages && average_of_.empty() && absent_weight_of_.empty()) {
      throw InvalidArgumentError(fmt::format("{}: it has no moving averages to promote", plan_.reader.path()));
    }
  }

  void consider(ConvertInput input) {
    if (tensors_.objects() != nullptr && tensors_.info(input.tensor).name == train::kObjectGraphKey) {
      consider_graph(input.tensor);
      return;
    }
    if (options_.promote_averages) {
      promote(input);
    }
    if (std::string reason = reason_to_leave_out(input); !reason.empty()) {
      plan_.leave_out(input.tensor, std::move(reason));
    } else {
      plan_.inputs.push_back(std::move(input));
    }
  }

  void promote(ConvertInput& input) const {
    const Purpose& purpose = tensors_.purpose(input.tensor);
    const std::size_t weight = purpose.is_copy ? purpose.weight.value_or(input.tensor) : input.tensor;
    if (const auto average = average_of_.find(weight); average != average_of_.end()) {
      input.value = average->second;
    } else if (const auto absent = absent_weight_of_.find(input.tensor); absent != absent_weight_of_.end()) {
      input.name = absent->second;
    }
  }

  /// Only an exclusion takes the graph away: whoever includes some weights still wants to restore them.
  void consider_graph(std::size_t tensor) {
    const std::span<const std::string> name(&tensors_.info(tensor).name, 1);
    include_.match_any(name);
    if (exclude_.match_any(name)) {
      plan_.keeps_graph = false;
      plan_.leave_out(tensor, "excluded");
    } else if (!plan_.keeps_graph) {
      plan_.leave_out(tensor, kIsStructure);
    }
  }

  std::string reason_to_leave_out(const ConvertInput& input) {
    if (std::ranges::binary_search(plan_.lost, tensors_.info(input.tensor).name)) {
      return "is lost";
    }
    const bool has_filter = !request_.include.empty() || !request_.exclude.empty();
    const std::vector<std::string> names = has_filter ? plan_.names_of(input) : std::vector<std::string>();
    const bool is_included = include_.match_any(names) || request_.include.empty();
    if (exclude_.match_any(names)) {
      return "excluded";
    }
    if (!is_included) {
      return "not included";
    }
    const Purpose& purpose = tensors_.purpose(input.tensor);
    if (options_.promote_averages && purpose.role == Role::kMovingAverage && purpose.weight) {
      return "takes the place of its weight";
    }
    if (options_.strip_optimizer && purpose.is_training_state) {
      return "belongs to the optimizer";
    }
    if (plan_.uses_readable_names && purpose.is_copy && purpose.weight && !plan_.is_template) {
      return "is a second copy of " + tensors_.name(*purpose.weight);
    }
    return plan_.uses_readable_names && purpose.is_structure ? kIsStructure : "";
  }

  void emit_warnings() const {
    const std::string& path = plan_.reader.path();
    if (options_.strip_optimizer && !plan_.is_template) {
      warn_of_kept_state();
    }
    if (const std::size_t averages = average_of_.size() + absent_weight_of_.size();
        plan_.offers_promotion && !options_.promote_averages && averages > 0) {
      warn(options_.io, fmt::format("{}: it has a moving average for {}; to make the averages the weights, give "
                                    "--promote-averages (in Python, promote_averages=True)",
                                    path, counted(averages, "weight")));
    }
  }

  void warn_of_kept_state() const {
    std::vector<std::string> suspects;
    for (const ConvertInput& input : plan_.inputs) {
      if (tensors_.purpose(input.tensor).is_suspect) {
        suspects.push_back(plan_.quoted(input.tensor));
      }
    }
    bool has_state = !options_.from.empty();
    for (std::size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
      has_state |= tensors_.purpose(tensor).is_training_state;
    }
    if (!suspects.empty()) {
      warn(options_.io, listed_briefly(plan_.reader.path() +
                                           ": these look like optimizer state, but may be weights and so are kept:",
                                       suspects) +
                            "; exclude them if they are not");
    } else if (!has_state) {
      warn(options_.io, fmt::format("{}: no optimizer was found to strip", plan_.reader.path()));
    }
  }

  static constexpr const char* kIsStructure = "describes objects, which the format does not have";

  const ConvertRequest& request_;
  const ConvertOptions& options_;
  ConvertPlan& plan_;
  const Description& tensors_;
  TrackedPatterns include_;
  TrackedPatterns exclude_;
  /// For each weight that has a moving average, that average.
  std::map<std::size_t, std::size_t> average_of_;
  /// For each moving average whose weight is not stored, what that would be called.
  std::map<std::size_t, std::string> absent_weight_of_;
};

}  // namespace

void select_inputs(const ConvertRequest& request, ConvertPlan& plan) { InputSelector(request, plan).run(); }

}  // namespace tensorkeep
