#include "tensorkeep/warm_start.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/errors.h"
#include "core/text.h"
#include "saver/device_memory.h"
#include "saver/saveable_restore.h"
#include "saver/vocabulary.h"
#include "tensor/copy.h"

namespace tensorkeep::train {
namespace {

using VariablesByName = std::map<std::string, std::vector<Variable>, std::less<>>;

VariablesByName variables_by_name(std::span<const Variable> variables) {
  VariablesByName by_name;
  for (const Variable& variable : variables) {
    by_name[variable.name()].push_back(variable);
  }
  return by_name;
}

std::string suggest_variables(std::string_view name, const VariablesByName& variables) {
  std::vector<std::string_view> names;
  for (const auto& [known, same_name] : variables) {
    names.push_back(known);
  }
  return suggest_names(name, names);
}

const Shape& full_shape_of(const Variable& variable) {
  const ShapeAndSlice& part = variable.options().part_of;
  return part.slice.empty() ? variable.value().shape : part.shape;
}

/// The variables that a warm start is to fill, each with its source.
class WarmStartPlan {
 public:
  WarmStartPlan(std::string_view path, const IoOptions& io) : checkpoint_(Reader::open(path, {io})), io_(io) {}

  void add(const std::string& stored, std::span<const Variable> variables) {
    const std::string& key = keys_.key_for(stored);
    for (const Variable& variable : variables) {
      if (assign_once(variable, key)) {
        direct_.push_back(std::make_shared<VariableSaveable>(key, variable, true));
      }
    }
  }

  void add_remapped(const std::string& stored, std::span<const Variable> variables, const VocabInfo& info) {
    Remapping remapping{keys_.key_for(stored), {}, &info, map_vocabularies(info, io_)};
    const Shape& shape = full_shape_of(variables[0]);
    for (const Variable& variable : variables) {
      if (full_shape_of(variable) != shape || variable.value().dtype != variables[0].value().dtype) {
        throw InvalidArgumentError(
            fmt::format("the variables called {} differ in dtype or shape", quote(variable.name())));
      }
      if (assign_once(variable, remapping.key)) {
        remapping.variables.push_back(variable);
      }
    }
    if (info.axis < 0 || info.axis >= std::ssize(shape) || info.num_oov_buckets < 0 ||
        shape[info.axis] - info.num_oov_buckets != std::ssize(remapping.map.old_rows)) {
      throw InvalidArgumentError(fmt::format("variable {}: its shape {} has no axis {} that fits {} and {} more rows",
                                             quote(variables[0].name()), shape_text(shape), info.axis,
                                             counted(remapping.map.old_rows.size(), "token"), info.num_oov_buckets));
    }
    remappings_.push_back(std::move(remapping));
  }

  std::vector<Assignment> execute() {
    Mismatches mismatches(checkpoint_);
    find_mismatches(direct_, false, mismatches);
    std::ranges::for_each(remappings_, [&](const Remapping& remapping) { compare(remapping, mismatches); });
    mismatches.throw_if_any();

    std::vector<Tensor> remapped;
    remapped.reserve(remappings_.size());
    for (const Remapping& remapping : remappings_) {
      remapped.push_back(remap_rows(checkpoint_.read(remapping.key), full_shape_of(remapping.variables[0]),
                                    remapping.map, *remapping.info));
    }
    restore_in_place(checkpoint_, direct_, {});
    for (std::size_t position = 0; position < remapped.size(); ++position) {
      for (const Variable& variable : remappings_[position].variables) {
        const TensorView whole = remapped[position].view();
        assign_variable(variable, subview(whole, resolve(variable.options().part_of.slice, whole.shape)));
      }
    }
    std::vector<Assignment> report;
    report.reserve(assigned_.size());
    for (const auto& [variable, tensor] : assigned_) {
      report.push_back({variable, tensor});
    }
    return report;
  }

 private:
  struct Remapping {
    std::string key;
    std::vector<Variable> variables;
    const VocabInfo* info;
    VocabularyMap map;
  };

  /// Whether the variable is new to this plan.
  bool assign_once(const Variable& variable, const std::string& key) {
    const auto [earlier, is_new] = sources_.try_emplace(variable.identity(), key);
    if (earlier->second != key) {
      throw InvalidArgumentError(fmt::format("variable {} would be filled from both {} and {}", quote(variable.name()),
                                             quote(earlier->second), quote(key)));
    }
    assigned_.emplace(variable.name(), key);
    return is_new;
  }

  static void compare(const Remapping& remapping, Mismatches& mismatches) {
    if (const TensorInfo* stored = mismatches.find(remapping.key)) {
      // Rows past the old vocabulary, such as its buckets, are left behind.
      Shape wanted = full_shape_of(remapping.variables[0]);
      const int axis = remapping.info->axis;
      wanted[axis] = std::max(remapping.map.old_size, axis < std::ssize(stored->shape) ? stored->shape[axis] : 0);
      mismatches.compare(*stored, remapping.variables[0].value().dtype, &wanted);
    }
  }

  Reader checkpoint_;
  KeysByFullName keys_{checkpoint_};
  const IoOptions& io_;
  SaveableList direct_;
  std::vector<Remapping> remappings_;
  std::unordered_map<const void*, std::string> sources_;
  std::set<std::pair<std::string, std::string>> assigned_;
};

void add_scope_rule(WarmStartPlan& plan, std::string_view stored, std::string_view live,
                    const VariablesByName& variables) {
  const auto as_prefix = [](std::string_view scope) { return std::string(scope == "/" ? "" : scope); };
  const std::string prefix = as_prefix(live);
  auto next = variables.lower_bound(prefix);
  if (next == variables.end() || !next->first.starts_with(prefix)) {
    throw InvalidArgumentError(
        fmt::format("no variable is in the scope {}{}", quote(live), suggest_variables(live, variables)));
  }
  for (; next != variables.end() && next->first.starts_with(prefix); ++next) {
    plan.add(as_prefix(stored) + next->first.substr(prefix.size()), next->second);
  }
}

void add_assignment_rule(WarmStartPlan& plan, const AssignmentRule& rule, const VariablesByName& variables) {
  const auto* name = std::get_if<std::string>(&rule.live);
  if (rule.stored.ends_with('/') != (name != nullptr && name->ends_with('/'))) {
    throw InvalidArgumentError(
        fmt::format("{} is paired with {}, but a scope, which ends in '/', goes only with a scope", quote(rule.stored),
                    name != nullptr ? quote(*name) : "a variable"));
  }
  if (name == nullptr) {
    const auto& given = std::get<std::vector<Variable>>(rule.live);
    if (given.empty()) {
      throw InvalidArgumentError(fmt::format("{} is paired with no variable", quote(rule.stored)));
    }
    plan.add(rule.stored, given);
  } else if (name->ends_with('/')) {
    add_scope_rule(plan, rule.stored, *name, variables);
  } else if (const auto found = variables.find(*name); found != variables.end()) {
    plan.add(rule.stored, found->second);
  } else {
    throw InvalidArgumentError(
        fmt::format("there is no variable {}{}", quote(*name), suggest_variables(*name, variables)));
  }
}

std::function<bool(const std::string&)> warm_start_matcher(const std::string& pattern,
                                                           const WarmStartOptions& options) {
  if (options.matches) {
    return [&](const std::string& name) { return options.matches(pattern, name); };
  }
  const auto expression = std::make_shared<const RE2>(pattern, RE2::Quiet);
  if (!expression->ok()) {
    throw InvalidArgumentError(fmt::format("the pattern {} is malformed: {}", quote(pattern), expression->error()));
  }
  return [expression](const std::string& name) {
    return expression->Match(name, 0, name.size(), RE2::ANCHOR_START, nullptr, 0);
  };
}

VariablesByName select_for_warm_start(std::span<const Variable> variables, const WarmStartOptions& options) {
  std::vector<Variable> eligible;
  std::ranges::copy_if(variables, std::back_inserter(eligible), [&](const Variable& variable) {
    return variable.options().trainable || !options.only_trainable;
  });
  VariablesByName candidates = variables_by_name(eligible);
  if (options.vars_to_warm_start.empty()) {
    std::erase_if(candidates, [&](const auto& entry) { return !options.var_name_to_vocab_info.contains(entry.first); });
    return candidates;
  }
  VariablesByName selected;
  for (const std::string& pattern : options.vars_to_warm_start) {
    const std::function<bool(const std::string&)> matches = warm_start_matcher(pattern, options);
    bool selects_any = false;
    for (const auto& entry : candidates) {
      if (matches(entry.first) || matches(entry.first + ":0")) {
        selected.insert(entry);
        selects_any = true;
      }
    }
    if (!selects_any) {
      throw InvalidArgumentError(fmt::format("the pattern {} matches no {}variable{}", quote(pattern),
                                             options.only_trainable ? "trainable " : "",
                                             suggest_variables(pattern, candidates)));
    }
  }
  return selected;
}

template <typename Value>
void require_entries_used(const std::map<std::string, Value>& entries, std::string_view option,
                          const VariablesByName& selected) {
  for (const auto& [name, value] : entries) {
    if (!selected.contains(name)) {
      throw InvalidArgumentError(fmt::format("{} has an entry for {}, which is not among the selected variables{}",
                                             option, quote(name), suggest_variables(name, selected)));
    }
  }
}

}  // namespace

std::vector<Assignment> init_from_checkpoint(std::string_view path, std::span<const AssignmentRule> rules,
                                             std::span<const Variable> variables, const IoOptions& io) {
  const VariablesByName by_name = variables_by_name(variables);
  WarmStartPlan plan(path, io);
  for (const AssignmentRule& rule : rules) {
    add_assignment_rule(plan, rule, by_name);
  }
  return plan.execute();
}

std::vector<Assignment> warm_start(std::string_view path, std::span<const Variable> variables,
                                   const WarmStartOptions& options) {
  const VariablesByName selected = select_for_warm_start(variables, options);
  require_entries_used(options.var_name_to_vocab_info, "var_name_to_vocab_info", selected);
  require_entries_used(options.var_name_to_prev_var_name, "var_name_to_prev_var_name", selected);
  if (selected.empty()) {
    throw InvalidArgumentError("a warm start needs a pattern or a vocabulary to select variables by");
  }
  WarmStartPlan plan(path, options.io);
  for (const auto& [name, same_name] : selected) {
    const auto renamed = options.var_name_to_prev_var_name.find(name);
    const std::string& stored = renamed == options.var_name_to_prev_var_name.end() ? name : renamed->second;
    if (const auto vocabulary = options.var_name_to_vocab_info.find(name);
        vocabulary != options.var_name_to_vocab_info.end()) {
      plan.add_remapped(stored, same_name, vocabulary->second);
    } else {
      plan.add(stored, same_name);
    }
  }
  return plan.execute();
}

}  // namespace tensorkeep::train
