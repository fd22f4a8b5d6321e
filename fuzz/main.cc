// One libFuzzer program for all targets. libFuzzer leaves the arguments that start with two dashes to it:
//   --target=NAME   chooses the target; without it, the names are printed
//   --seed=FOLDER   first writes the target's seeds there

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "storage/files.h"
#include "targets.h"

namespace {

const tensorkeep::fuzz::Target* chosen_target = nullptr;

std::string option_value(std::span<char*> arguments, std::string_view option) {
  const auto found = std::ranges::find_if(arguments, [&](std::string_view text) { return text.starts_with(option); });
  return found == arguments.end() ? "" : *found + option.size();
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const std::span arguments(*argv, *argc);
  const std::span targets = tensorkeep::fuzz::all_targets();
  const std::string name = option_value(arguments, "--target=");
  const auto target = std::ranges::find(targets, name, &tensorkeep::fuzz::Target::name);
  if (target == targets.end()) {
    std::ranges::for_each(targets, [](const auto& one) { fmt::print("{}\n", one.name); });
    std::exit(name.empty() ? 0 : 2);
  }
  chosen_target = &*target;
  if (const std::string folder = option_value(arguments, "--seed="); !folder.empty()) {
    int number = 0;
    for (const std::string& seed : seeds_of(*target, TENSORKEEP_FIXTURES)) {
      tensorkeep::write_file(*tensorkeep::local_storage(), fmt::format("{}/seed-{}", folder, ++number), seed, false);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  accepts(*chosen_target, {data, size});
  return 0;
}
