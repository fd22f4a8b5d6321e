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

/// Returns how many inputs it ran. A refusal is fine; any other exception is what a fuzzer would call a finding.
int replay(const fuzz::Target& target, const std::string& input, const std::string& origin) {
  int count = 0;
  const auto run = [&](const std::string& variant) {
    EXPECT_NO_THROW(accepts(target, variant)) << target.name << ": " << origin << ", variant " << count;
    ++count;
  };
  run(input);
  for (const std::size_t at : {input.size() / 3, input.size() / 2, input.size() - input.size() / 8}) {
    run(input.substr(0, at));
    run(std::string(input).replace(at, 1, "\xff"));
  }
  return count;
}

TEST(FuzzTargets, SurviveTheirSeedsAndFindingsWholeCutAndChanged) {
  for (const fuzz::Target& target : fuzz::all_targets()) {
    int count = 0;
    for (const std::string& seed : seeds_of(target, fixture(""))) {
      count += replay(target, seed, "a seed");
    }
    const std::string folder = join_path(TENSORKEEP_FINDINGS, target.name);
    for (const std::string& name : local_storage()->list(folder)) {
      count += replay(target, contents_of(join_path(folder, name)), name);
    }
    EXPECT_GT(count, 0) << target.name;
  }
}

}  // namespace
}  // namespace tensorkeep::test
