#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/options.h"
#include "tensorkeep/storage.h"

namespace tensorkeep {

/// One checkpoint, found.
struct Location {
  Format format = Format::kV2;
  /// The V2 prefix, the V1 file or shard pattern, or the safetensors file or its JSON index.
  std::string path{};
  /// For V1, the files that together are the checkpoint, sorted. For a shard pattern it has every shard that the count
  /// implies, whether or not it exists.
  std::vector<std::string> files{};
};

/// Finds the checkpoint that a person means by `typed`. It does not judge whether that checkpoint is whole.
/// Throws a NotFoundError that says what is there instead, or lists the candidates if several fit.
Location locate(Storage& storage, std::string_view typed, const IoOptions& io);

}  // namespace tensorkeep
