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
  /// The state file that was consulted on the way, if any.
  std::string state_file{};
};

/// Finds the checkpoint that a person means by `typed`. It does not judge whether that checkpoint is whole.
/// Throws a NotFoundError that says what is there instead, or lists the candidates if several fit; and CorruptError if
/// only a damaged state file could have chosen among them.
///
/// A prefix that has an index costs one status call. Folders are listed only where no name can be inferred.
Location locate(Storage& storage, std::string_view typed, const IoOptions& io);

}  // namespace tensorkeep
