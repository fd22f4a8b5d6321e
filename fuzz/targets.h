#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reliability/disk_state.h"

/// One target for each parser. The fuzzer drives them, and the tests replay their seeds and findings.
namespace tensorkeep::fuzz {

using Inputs = std::vector<std::string>;

struct Target {
  std::string_view name;

  /// Returns whether the parser took all of the input, or throws an Error if it refused it. Any other exception is a
  /// finding, as is a crash, a hang or a huge allocation.
  bool (*run)(std::string_view input);

  /// Sound inputs, made from the files of the fixtures.
  Inputs (*seeds)(const test::DiskImage& fixtures);
};

std::span<const Target> all_targets();

/// Like Target::run, but a refusal is false.
bool accepts(const Target& target, std::string_view input);

/// The target's seeds from the fixtures in `folder`, less those that are too large to mutate well.
Inputs seeds_of(const Target& target, const std::string& folder);

extern const Target kTableTarget;
extern const Target kBundleTarget;
extern const Target kV1Target;
extern const Target kObjectGraphTarget;
extern const Target kStateFileTarget;
extern const Target kSliceTextTarget;
extern const Target kSaverDefTarget;
extern const Target kVocabularyTarget;
extern const Target kSafetensorsTarget;
extern const Target kSafetensorsIndexTarget;
extern const Target kRulesTarget;
extern const Target kNamesTarget;
extern const Target kFolderTarget;
extern const Target kSavedModelTarget;
extern const Target kHdf5Target;
extern const Target kKerasTarget;
extern const Target kPickleTarget;
extern const Target kPyTorchTarget;
extern const Target kNumpyTarget;
extern const Target kGraphDefTarget;
extern const Target kTfLiteTarget;
extern const Target kArchiveTarget;
extern const Target kShardIndexTarget;

}  // namespace tensorkeep::fuzz
