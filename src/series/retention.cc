#include "series/retention.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "tensorkeep/error.h"

namespace tensorkeep::train {
namespace {

double system_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// Applies the hourly rule to a checkpoint that is leaving, and moves `last_preserved` if it is preserved.
bool preserve(const RetentionRules& rules, double time, double& last_preserved) {
  constexpr double kSecondsPerHour = 3600;
  const double period = rules.preserve_every_hours.value_or(0) * kSecondsPerHour;
  if (period == 0) {
    return rules.preserve_every_hours.has_value();
  }
  const bool is_by_periods = rules.preserving == PreservingRule::kFirstOfPeriod;
  if (is_by_periods ? time <= last_preserved + period : time - period < last_preserved) {
    return false;
  }
  last_preserved = is_by_periods ? last_preserved + std::floor((time - last_preserved) / period) * period : time;
  return true;
}

}  // namespace

Retention::Retention(RetentionRules given) : rules(std::move(given)) {
  if (rules.max_to_keep == 0U) {
    throw InvalidArgumentError("max_to_keep must be at least 1");
  }
  const double hours = rules.preserve_every_hours.value_or(0);
  if (std::isnan(hours) || hours < 0) {
    throw InvalidArgumentError(fmt::format("keep_checkpoint_every_n_hours cannot be {}", hours));
  }
  if (!rules.clock) {
    rules.clock = system_seconds;
  }
  // A manager takes charge only of what was saved after this time, so it starts a little in the past.
  last_preserved = rules.clock() - (rules.preserving == PreservingRule::kFirstOfPeriod ? 0 : 1);
}

RetentionPlan plan_retention(const RetentionRules& rules, std::span<const KeptCheckpoint> entries,
                             double last_preserved) {
  const std::size_t limit = rules.max_to_keep.value_or(entries.size());
  RetentionPlan plan{{entries.back()}, last_preserved, {}};
  std::vector<const KeptCheckpoint*> leaving;
  for (auto entry = entries.rbegin() + 1; entry != entries.rend(); ++entry) {
    const bool has_room = plan.kept.size() < limit;
    if (entry->kind == RetentionClass::kProtected || (has_room && entry->kind == RetentionClass::kOrdinary)) {
      plan.kept.push_back(*entry);
    } else if (!has_room && entry->kind != RetentionClass::kDamaged) {
      leaving.push_back(&*entry);
    }
  }
  std::ranges::reverse(plan.kept);
  for (auto entry = leaving.rbegin(); entry != leaving.rend(); ++entry) {
    if (!preserve(rules, (*entry)->time, plan.last_preserved)) {
      plan.surplus.push_back((*entry)->path);
    }
  }
  return plan;
}

}  // namespace tensorkeep::train
