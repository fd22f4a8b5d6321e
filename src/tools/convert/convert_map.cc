#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/errors.h"
#include "core/text.h"
#include "tensor/cast.h"
#include "tensor/dtypes.h"
#include "tools/convert/output_builder.h"

namespace tensorkeep {
namespace {

/// Inputs are given by their position in ConvertPlan::inputs.
class InputMapper {
 public:
  InputMapper(const ConvertRequest& request, ConvertPlan& plan)
      : request_(request),
        options_(request.options),
        plan_(plan),
        taken_(plan.inputs.size()),
        outputs_(request, plan) {}

  void run() {
    plan_.outputs.reserve(plan_.inputs.size());
    if (!request_.rules.empty()) {
      apply_rules();
    }
    for (std::size_t input = 0; input < plan_.inputs.size(); ++input) {
      if (!taken_[input]) {
        note_if_unmatched(input);
        outputs_.add({&input, 1}, {}, {});
      }
    }
    report_unmatched();
    outputs_.finish();
  }

 private:
  std::string quoted(std::size_t input) const { return plan_.quoted(plan_.inputs[input]); }

  void apply_rules() {
    const std::vector<std::vector<std::size_t>> matches = find_matches();
    std::span<const std::vector<std::size_t>> rest = matches;
    for (const Rule& rule : request_.rules) {
      if (!apply_rule(rule, rest.first(rule.patterns.size())) && !rule.is_optional) {
        plan_.refuse_unmatched("the rule at " + rule.place, rule.sources[0].fill({}));
      }
      rest = rest.subspan(rule.patterns.size());
    }
    if (!has_mapped_ &&
        std::ranges::any_of(request_.rules, [](const Rule& r) { return !r.sources.empty() && !r.targets.empty(); })) {
      throw InvalidArgumentError(
          fmt::format("{}: no rule maps any of its tensors; it may have another layout, or need the rules {}{}",
                      plan_.reader.path(), options_.reverse ? "not reversed" : "reversed", example_of_mismatch()));
    }
    if (!dropped_.empty()) {
      warn(options_.io, listed_briefly(plan_.reader.path() + ": the rules drop", dropped_));
    }
  }

  /// A sentence that sets one stored name beside the name in a rule that ends most like it, which shows up a missing or
  /// extra prefix. Names with placeholders are passed over.
  std::string example_of_mismatch() const {
    const auto named = std::ranges::find_if(names_, [](const auto& names) { return !names.empty(); });
    if (named == names_.end()) {
      return "";
    }
    const std::string& stored = named->front();
    std::string nearest;
    std::ptrdiff_t most_shared = -1;
    for (const Rule& rule : request_.rules) {
      if (rule.sources.empty() || rule.targets.empty()) {
        continue;
      }
      NameTemplate::Bindings placeholders;
      rule.sources[0].add_placeholders_to(placeholders);
      const std::string name = rule.sources[0].fill({});
      const std::ptrdiff_t shared =
          std::mismatch(name.rbegin(), name.rend(), stored.rbegin(), stored.rend()).first - name.rbegin();
      if (placeholders.empty() && shared > most_shared) {
        most_shared = shared;
        nearest = name;
      }
    }
    return fmt::format(". It has names such as {}{}", quote(stored),
                       nearest.empty() ? "" : ", and a rule expects " + quote(nearest));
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
    if (rule.sources.empty()) {
      with_context([&] { return rule.place; }, [&] { apply_to_group(rule, {}, {}); });
      return true;
    }
    shared_.clear();
    bool matched = false;
    // Any of the names may start a group, so that a tensor whose partners are missing is noticed.
    for (std::size_t pattern = 0; pattern < matches.size(); ++pattern) {
      for (const std::size_t input : matches[pattern]) {
        for (auto name = names_[input].begin(); is_free(rule, input) && name != names_[input].end(); ++name) {
          if (const auto values = rule.match(pattern, *name)) {
            matched = true;
            with_context([&] { return fmt::format("{}: tensor {}", rule.place, quoted(input)); },
                         [&] { apply_to_group(rule, *values, take_group(rule, *values, input)); });
          }
        }
      }
    }
    has_mapped_ |= matched && !rule.targets.empty();
    return matched;
  }

  /// A rule that shares its sources may use any input, but each only once.
  bool is_free(const Rule& rule, std::size_t input) const {
    return rule.shares_sources() ? !shared_.contains(input) : !taken_[input];
  }

  std::vector<std::size_t> take_group(const Rule& rule, const NameTemplate::Bindings& values, std::size_t matched) {
    std::vector<std::size_t> group;
    for (const NameTemplate& source : rule.sources) {
      group.push_back(rule.sources.size() == 1 ? matched : find_free(rule, source.fill(values)));
      if (rule.shares_sources()) {
        shared_.insert(group.back());
      } else {
        taken_[group.back()] = true;
      }
    }
    return group;
  }

  void apply_to_group(const Rule& rule, const NameTemplate::Bindings& values, std::span<const std::size_t> group) {
    std::vector<std::string> targets;
    for (const NameTemplate& target : rule.targets) {
      targets.push_back(target.fill(values));
    }
    if (!targets.empty()) {
      outputs_.add(group, rule.steps, std::move(targets));
      return;
    }
    for (const std::size_t input : group) {
      if (!rule.undone_constant || loses_count(plan_.inputs[input], *rule.undone_constant)) {
        dropped_.push_back(quoted(input));
      }
      plan_.leave_out(plan_.inputs[input].tensor, "dropped by " + rule.place);
    }
  }

  /// For an input that a rule once filled with `constant`: whether it has counted something since. Throws if it holds
  /// learned values, without which the model would compute something else. A dry run reads no numbers, and so cannot
  /// tell.
  bool loses_count(const ConvertInput& input, double constant) const {
    const Lazy value = outputs_.open(input);
    if (options_.dry_run || (is_numeric(value->dtype()) && is_constant(value, constant))) {
      return false;
    }
    if (const NumberKind kind = traits_of(value->dtype()).kind;
        kind != NumberKind::kSigned && kind != NumberKind::kUnsigned) {
      throw MismatchError(
          "the rule makes it as a constant, but it holds other values, which would be lost. Give the rule the arrow "
          "->, and "
          "say with a <- rule what becomes of them: 'add' them to another tensor, or (drop) them");
    }
    return true;
  }

  std::size_t find_free(const Rule& rule, const std::string& name) {
    if (input_called_.empty()) {
      for (std::size_t input = 0; input < names_.size(); ++input) {
        for (const std::string& one : names_[input]) {
          input_called_.emplace(one, input);
        }
      }
    }
    const auto found = input_called_.find(name);
    if (found == input_called_.end() || !is_free(rule, found->second)) {
      throw InvalidArgumentError(fmt::format("it goes with {}, which {}", quote(name),
                                             found == input_called_.end() ? "is not there" : "is already used"));
    }
    return found->second;
  }

  const ConvertRequest& request_;
  const ConvertOptions& options_;
  ConvertPlan& plan_;
  /// Whether a rule has used each input.
  std::vector<bool> taken_;
  /// The inputs that the rule in hand has used, if it shares them.
  std::set<std::size_t> shared_;
  /// What the rules may match for each input.
  std::vector<std::vector<std::string>> names_;
  std::unordered_map<std::string_view, std::size_t> input_called_;
  /// These two hold quoted names, for warnings.
  std::vector<std::string> dropped_;
  std::vector<std::string> unmatched_;
  OutputBuilder outputs_;
  bool has_mapped_ = false;
};

}  // namespace

void map_inputs(const ConvertRequest& request, ConvertPlan& plan) { InputMapper(request, plan).run(); }

}  // namespace tensorkeep
