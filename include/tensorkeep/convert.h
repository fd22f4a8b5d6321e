#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/error.h"
#include "tensorkeep/options.h"
#include "tensorkeep/tensor.h"

namespace tensorkeep {

/// A pattern is a regular expression in RE2's syntax that must match the whole of a name in the source. In an object
/// checkpoint, a tensor answers to its readable name, its path and its key. docs/convert.md has the details.
struct ConvertOptions {
  struct Rename {
    std::string pattern;
    /// The new name, in which \1 to \9 stand for the pattern's groups.
    std::string replacement;
  };

  IoOptions io{};

  /// By default safetensors or npz if the destination ends that way, and otherwise V2.
  std::optional<Format> format{};

  /// Keeps the tensors that match any of `include`, or all if it is empty, and none of `exclude`.
  std::vector<std::string> include{};
  std::vector<std::string> exclude{};
  /// Leaves out what only training needs: optimizers, schedules, random generators and the counters of metrics.
  bool strip_optimizer = false;
  /// Stores each moving average in place of the weight that it is an average of.
  bool promote_averages = false;

  /// The first that matches a tensor applies.
  std::vector<Rename> rename{};
  /// Reverses the axes of the tensors that match.
  std::vector<std::string> transpose{};
  /// Casts the tensors of the same kind: floating, integer or complex. Counters are never cast.
  std::optional<DType> cast{};

  /// The path of a rules file.
  std::string rules{};
  /// The name of a built-in rules file: "bert", "gpt2" or "t5". Its rules come after those of `rules`.
  std::string preset{};
  /// Applies the rules from right to left.
  bool reverse = false;

  /// As in WriteOptions.
  int shards = 0;
  std::uint64_t max_shard_bytes = 0;
  bool durable = true;
  /// In V1 and V2, stores a tensor whose layout does not change in the slices that it had, holes included. By default
  /// slices are joined.
  bool keep_slices = false;

  /// Replaces what is at the destination, unless that is the source.
  bool force = false;
  /// Only works out the result: it reads no numbers and writes nothing.
  bool dry_run = false;

  /// The path of one object, such as "model". Only what it holds is written, under the names that it has within it.
  std::string from{};
  /// A checkpoint or a SavedModel to write the values into a copy of. The copy keeps its format, keys, graph, dtypes
  /// and other files, and its own value wherever the source has none. For a SavedModel, the destination is a folder.
  std::string like{};
  /// Refuses, instead of warning of, a tensor that no rule matches and a weight that is only in the source or in
  /// `like`.
  bool strict = false;
};

/// What a conversion wrote, or would write.
struct Conversion {
  struct Written {
    std::string name;
    DType dtype = DType::kFloat32;
    Shape shape{};
    /// The tensors of the source that it is made from; none if the value is a template's.
    std::vector<std::string> sources{};
    /// What was done to them, such as "cast bfloat16, transpose". Empty if the values are as they were.
    std::string steps{};
  };

  struct LeftOut {
    std::string name;
    std::string reason;
  };

  /// The path that opens the result; in a dry run, the destination as given.
  std::string path;
  Format format = Format::kV2;
  /// Both sorted by name. Every tensor of the source is in one of them.
  std::vector<Written> written{};
  std::vector<LeftOut> left_out{};
};

/// Writes the checkpoint at `source`, which is any path that Reader::open takes, to `destination` with the changes that
/// `options` ask for. It streams, so memory does not grow with the size of the tensors, and it commits as Writer does.
///
/// Throws, before anything is written: InvalidArgumentError for a malformed option or rule, one that matches nothing,
/// two tensors that would get one name, a destination that is the source, or variables that would break the SavedModel
/// around them; MismatchError for a step that does not fit a tensor's shape, or values that do not fit a template;
/// UnsupportedError for what the format cannot hold; and IoError if the destination exists. Also
/// throws what Reader and Writer do.
Conversion convert(std::string_view source, const std::string& destination, const ConvertOptions& options = {});

}  // namespace tensorkeep
