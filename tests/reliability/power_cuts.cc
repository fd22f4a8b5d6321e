#include "reliability/power_cuts.h"

#include <fmt/core.h>

#include <algorithm>

#include "storage/pending_file.h"

namespace tensorkeep::test {
namespace {

/// Numbers the pending files in place of their random digits, so that equal states from different saves compare equal.
DiskImage without_random_names(const DiskImage& image) {
  DiskImage renamed;
  for (const auto& [path, bytes] : image) {
    const std::string_view target = pending_target(path);
    renamed[target.empty() ? path : fmt::format("{}{}{:016x}", target, kPendingInfix, renamed.size())] = bytes;
  }
  return renamed;
}

}  // namespace

std::vector<DiskState> moments_of_save(const Scenario& scenario, DiskState start, int version,
                                       std::function<bool(const std::string& path)> ignores_sync) {
  SimulatedDisk disk(std::move(start), scenario.disk);
  std::vector<DiskState> moments = {disk.state()};
  disk.ignores_sync = std::move(ignores_sync);
  disk.after_step = [&](const DiskStep& step) {
    if (step.changes) {
      moments.push_back(disk.state());
    }
  };
  scenario.save(site_on(disk), version);
  moments.push_back(disk.state());
  return moments;
}

void CrashStates::add_power_cut(const DiskState& moment, int lowest_version) {
  for (const DiskImage& image : moment.images_after_power_cut()) {
    int& lowest = lowest_versions_[without_random_names(image)];
    lowest = std::max(lowest, lowest_version);
  }
}

void CrashStates::add_power_cuts(const std::vector<DiskState>& moments, int old_version, int new_version) {
  for (const DiskState& moment : moments) {
    add_power_cut(moment, &moment == &moments.back() ? new_version : old_version);
  }
}

std::string CrashStates::first_fault(const Scenario& scenario, int highest_version) const {
  for (const auto& [image, lowest] : lowest_versions_) {
    SimulatedDisk disk(image, scenario.disk);
    if (const std::string fault = fault_at(site_on(disk), scenario, lowest, highest_version); !fault.empty()) {
      return fault + listing_of(image);
    }
  }
  return "";
}

CrashStates crash_states_of(const Scenario& scenario) {
  CrashStates states;
  states.add_power_cuts(moments_of_save(scenario, DiskState(scenario.start()), scenario.new_version()),
                        scenario.old_version(), scenario.new_version());
  return states;
}

std::string listing_of(const DiskImage& image) {
  std::string listing = "; on the disk:";
  for (const auto& [path, bytes] : image) {
    listing += fmt::format(" {} ({})", path, bytes.size());
  }
  return listing;
}

}  // namespace tensorkeep::test
