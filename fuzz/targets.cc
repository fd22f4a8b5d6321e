#include "targets.h"

#include <array>
#include <filesystem>

#include "storage/files.h"
#include "tensorkeep/error.h"

namespace tensorkeep::fuzz {

std::span<const Target> all_targets() {
  static const std::array targets = {kTableTarget,       kBundleTarget,           kV1Target,        kObjectGraphTarget,
                                     kStateFileTarget,   kSliceTextTarget,        kSaverDefTarget,  kVocabularyTarget,
                                     kSafetensorsTarget, kSafetensorsIndexTarget, kRulesTarget,     kNamesTarget,
                                     kFolderTarget,      kSavedModelTarget,       kHdf5Target,      kKerasTarget,
                                     kPickleTarget,      kPyTorchTarget,          kNumpyTarget,     kGraphDefTarget,
                                     kTfLiteTarget,      kArchiveTarget,          kShardIndexTarget};
  return targets;
}

bool accepts(const Target& target, std::string_view input) {
  try {
    return target.run(input);
  } catch (const Error&) {
    return false;
  }
}

Inputs seeds_of(const Target& target, const std::string& folder) {
  constexpr std::size_t kLargestSeed = 32768;
  test::DiskImage fixtures;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) {
      fixtures["/" + entry.path().lexically_relative(folder).string()] =
          read_file(*local_storage(), entry.path(), UINT64_MAX);
    }
  }
  Inputs seeds = target.seeds(fixtures);
  std::erase_if(seeds, [](const std::string& seed) { return seed.size() > kLargestSeed; });
  return seeds;
}

}  // namespace tensorkeep::fuzz
