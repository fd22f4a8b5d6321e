#include <gtest/gtest.h>

#include <algorithm>

#include "storage/paths.h"
#include "support/fixtures.h"
#include "targets.h"

namespace tensorkeep::test {
namespace {

TEST(FuzzTargets, GetTheirSeedsThroughTheirParsers) {
  for (const fuzz::Target& target : fuzz::all_targets()) {
    const fuzz::Inputs seeds = seeds_of(target, fixture(""));
    const auto accepted = std::ranges::count_if(seeds, [&](const std::string& seed) { return accepts(target, seed); });
    // The seeds of a sharded bundle have one shard's data for all of them, which some do not survive.
    EXPECT_GT(2 * accepted, std::ssize(seeds)) << target.name;
  }
}

TEST(FuzzTargets, SurviveEveryInputThatOnceBrokeThem) {
  for (const fuzz::Target& target : fuzz::all_targets()) {
    const std::string folder = join_path(TENSORKEEP_FINDINGS, target.name);
    for (const std::string& name : local_storage()->list(folder)) {
      const std::string input = contents_of(join_path(folder, name));
      EXPECT_NO_THROW(accepts(target, input)) << folder << "/" << name;
    }
  }
}

}  // namespace
}  // namespace tensorkeep::test
