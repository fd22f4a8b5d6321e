#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "reliability/scenarios.h"

namespace tensorkeep::test {

/// The disk before a save, after each of its steps that changes anything, and last when it has returned.
std::vector<DiskState> moments_of_save(const Scenario& scenario, DiskState start, int version,
                                       std::function<bool(const std::string& path)> ignores_sync = nullptr);

/// The distinct things that power cuts can leave, each with the oldest version that it may hold.
class CrashStates {
 public:
  void add_power_cut(const DiskState& moment, int lowest_version);

  /// A power cut at each of `moments`, which may leave `old_version` until the save of `new_version` has returned.
  void add_power_cuts(const std::vector<DiskState>& moments, int old_version, int new_version);

  const std::map<DiskImage, int>& lowest_versions() const { return lowest_versions_; }
  std::size_t size() const { return lowest_versions_.size(); }

  /// What fault_at says of the first state that is not whole, with its files; or "".
  std::string first_fault(const Scenario& scenario, int highest_version) const;

 private:
  std::map<DiskImage, int> lowest_versions_;
};

/// All that a power cut during the scenario's save can leave.
CrashStates crash_states_of(const Scenario& scenario);

/// The names and sizes of the files, for a message.
std::string listing_of(const DiskImage& image);

}  // namespace tensorkeep::test
