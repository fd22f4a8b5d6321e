#include <fmt/core.h>

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"
#include "engine/write/export_plan.h"
#include "tools/common/roles.h"
#include "tools/convert/convert_plan.h"

namespace tensorkeep {
namespace {

class InputSelector {
 public:
  InputSelector(const ConvertRequest& request, ConvertPlan& plan)
      : request_(request),
        options_(request.options),
        plan_(plan),
        roles_(plan.graph ? find_roles_in_graph(plan.reader, *plan.graph) : find_roles_by_name(plan.reader)),
        include_(request.include, "include"),
        exclude_(request.exclude, "exclude") {}

  void run() {
    std::map<std::size_t, std::size_t> average_of;
    if (options_.promote_averages) {
      average_of = pair_averages();
    }
    for (std::size_t tensor = 0; tensor < plan_.reader.tensors().size(); ++tensor) {
      if (plan_.graph && name_of(tensor) == train::kObjectGraphKey) {
        consider_graph(tensor);
      } else if (std::string reason = reason_to_leave_out(tensor); !reason.empty()) {
        plan_.leave_out(tensor, std::move(reason));
      } else {
        const auto average = average_of.find(tensor);
        plan_.inputs.push_back({tensor, average == average_of.end() ? tensor : average->second});
      }
    }
    include_.require_each_matched(plan_);
    exclude_.require_each_matched(plan_);
    emit_warnings();
  }

 private:
  const std::string& name_of(std::size_t tensor) const { return plan_.reader.tensors()[tensor].name; }

  std::map<std::size_t, std::size_t> pair_averages() const {
    std::map<std::size_t, std::size_t> average_of;
    for (const auto& [average, weight] : roles_.weight_of_average) {
      if (const auto [entry, is_new] = average_of.emplace(weight, average); !is_new) {
        throw InvalidArgumentError(fmt::format(
            "{}: {} has two moving averages, {} and {}; exclude the weight and rename one", plan_.reader.path(),
            quote(name_of(weight)), quote(name_of(entry->second)), quote(name_of(average))));
      }
    }
    if (average_of.empty()) {
      throw InvalidArgumentError(fmt::format("{}: it has no moving averages to promote", plan_.reader.path()));
    }
    return average_of;
  }

  /// Only an exclusion takes the graph away: whoever includes some weights still wants to restore them.
  void consider_graph(std::size_t tensor) {
    include_.match_any({&name_of(tensor), 1});
    if (exclude_.match_any({&name_of(tensor), 1})) {
      plan_.keeps_graph = false;
      plan_.leave_out(tensor, "excluded");
    } else if (!plan_.keeps_graph) {
      plan_.leave_out(tensor, describe_structure(tensor));
    }
  }

  std::string describe_structure(std::size_t tensor) {
    structure_.push_back(quote(name_of(tensor)));
    return "describes objects, which the format does not have";
  }

  std::string reason_to_leave_out(std::size_t tensor) {
    if (std::ranges::binary_search(plan_.lost, name_of(tensor))) {
      return "is lost";
    }
    const bool has_filter = !request_.include.empty() || !request_.exclude.empty();
    const std::vector<std::string> names = has_filter ? plan_.names_of(tensor) : std::vector<std::string>();
    const bool is_included = include_.match_any(names) || request_.include.empty();
    if (exclude_.match_any(names)) {
      return "excluded";
    }
    if (!is_included) {
      return "not included";
    }
    if (options_.promote_averages && roles_.weight_of_average.contains(tensor)) {
      return "takes the place of its weight";
    }
    const ObjectPlace* place = plan_.place_of(tensor);
    if (options_.strip_optimizer &&
        (place != nullptr ? !place->in_model : roles_.of_tensor[tensor] == Role::kOptimizer)) {
      stripped_any_ = true;
      return "belongs to the optimizer";
    }
    return is_export(plan_.format) && place != nullptr && place->is_configuration() ? describe_structure(tensor) : "";
  }

  void emit_warnings() const {
    const std::string& path = plan_.reader.path();
    if (!structure_.empty()) {
      const std::string lead =
          fmt::format("{}: {} has no objects, so tensors get readable names and this is left out:", path,
                      format_name(plan_.format));
      warn(options_.io, listed_briefly(lead, structure_));
    }
    if (options_.strip_optimizer && !stripped_any_) {
      warn(options_.io, fmt::format("{}: no optimizer was found to strip", path));
    }
    if (plan_.offers_promotion && !options_.promote_averages && !roles_.weight_of_average.empty()) {
      warn(options_.io, fmt::format("{}: it has a moving average for {}; to make the averages the weights, give "
                                    "--promote-averages (in Python, promote_averages=True)",
                                    path, counted(roles_.weight_of_average.size(), "weight")));
    }
  }

  const ConvertRequest& request_;
  const ConvertOptions& options_;
  ConvertPlan& plan_;
  Roles roles_;
  TrackedPatterns include_;
  TrackedPatterns exclude_;
  std::vector<std::string> structure_;
  bool stripped_any_ = false;
};

}  // namespace

void select_inputs(const ConvertRequest& request, ConvertPlan& plan) { InputSelector(request, plan).run(); }

}  // namespace tensorkeep
