// Writes every distinct state that a power cut can leave, in every scenario, to a folder of its own.
//
//   write_crash_states FOLDER
//
// For each it prints, with tabs between: the scenario, the oldest and the newest version that it may hold (0 is none),
// its folder, and the name of the checkpoint there, which is empty where the state file tells.

#include <fmt/core.h>

#include "reliability/power_cuts.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep::test {
namespace {

void write_crash_states(const std::string& folder) {
  int number = 0;
  for (const Scenario& scenario : all_scenarios()) {
    const CrashStates states = crash_states_of(scenario);
    for (const auto& [image, lowest] : states.lowest_versions()) {
      const std::string home = join_path(folder, std::to_string(++number));
      make_folders(*local_storage(), home, false);
      for (const auto& [path, bytes] : image) {
        write_file(*local_storage(), join_path(home, base_name(path)), bytes, false);
      }
      fmt::print("{}\t{}\t{}\t{}\t{}\n", scenario.name, lowest, scenario.new_version(), home, scenario.checkpoint);
    }
  }
}

}  // namespace
}  // namespace tensorkeep::test

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: write_crash_states FOLDER\n", stderr);
    return 2;
  }
  try {
    tensorkeep::test::write_crash_states(argv[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
