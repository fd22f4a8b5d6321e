#pragma once

#include <cstdint>
#include <vector>

#include "tensorkeep/warm_start.h"

namespace tensorkeep::train {

/// Where the rows of a variable were under an old vocabulary.
struct VocabularyMap {
  static constexpr std::int64_t kNew = -1;

  /// For each new token, its old row or kNew.
  std::vector<std::int64_t> old_rows;
  /// How many tokens the old vocabulary has.
  std::int64_t old_size = 0;
};

/// Reads both vocabularies. Throws InvalidArgumentError, with the file and the line, if one has too few tokens or an
/// empty line among them, or if the old one repeats a token.
VocabularyMap map_vocabularies(const VocabInfo& info, const IoOptions& io);

/// The tensor of `shape` whose rows along `info.axis` are those of `old` that `map` names, and otherwise new.
Tensor remap_rows(const Tensor& old, const Shape& shape, const VocabularyMap& map, const VocabInfo& info);

}  // namespace tensorkeep::train
