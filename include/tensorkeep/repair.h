#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/error.h"
#include "tensorkeep/options.h"

/// Finding out what is wrong with a checkpoint or a training folder, and saving what can be saved.
namespace tensorkeep {

/// One thing that is wrong. Its texts are safe to print; branch on the kind, never on the wording.
struct Problem {
  enum class Kind {
    kMissingFile,
    /// A file ends too soon, or ends in the zeros that an unfinished download leaves.
    kCutShort,
    /// A file is something else, such as a Git LFS pointer or a web page.
    kForeignFile,
    /// The index does not describe the data beside it.
    kMixedSaves,
    /// Bytes fail their checksum or cannot be parsed, or storage cannot read them.
    kDamaged,
    /// The index is sound but gives no way to read a tensor: a part was never stored, or its dtype is unknown.
    kUnreadableTensor,
    /// Intact tensors hold NaN or an infinity.
    kNotFinite,
    /// The folder's state file is damaged, or its newest checkpoint is gone.
    kStateFile,
    /// The variables of a SavedModel do not fit its graph, or that cannot be read.
    kSavedModel,
    /// A complete save lies under temporary names, and `tidy` can finish it.
    kUnfinishedSave,
  };

  Kind kind = Kind::kDamaged;
  std::string file{};
  /// What was found, and the likely cause.
  std::string description{};
  std::string next_step{};
  /// The names of the tensors that it affects, as far as they are known. Sorted.
  std::vector<std::string> tensors{};
  /// For each of those, its readable name.
  std::vector<std::string> readable_names{};
  /// The other checkpoints in the folder that have this damage too, since they share the file.
  std::vector<std::string> shared_with{};
};

/// "missing-file", "cut-short", "foreign-file", "mixed-saves", "damaged", "unreadable-tensor", "not-finite",
/// "state-file", "saved-model" or "unfinished-save".
std::string_view problem_kind_name(Problem::Kind kind);

struct VerifyOptions {
  IoOptions io{};

  /// Also count NaN and infinite values as problems.
  bool finite = false;
};

struct Verification {
  /// The checkpoint that the given path led to.
  std::string path{};
  Format format = Format::kV2;
  /// How many tensors are listed, how many of them can be read, and the size of those.
  std::uint64_t tensors = 0;
  std::uint64_t intact = 0;
  std::uint64_t intact_bytes = 0;
  /// How many of the intact ones have no checksum, as in a safetensors file of another writer. Damage within them
  /// cannot be seen.
  std::uint64_t unchecked = 0;
  /// None if all is well.
  std::vector<Problem> problems{};
};

/// Checks every tensor of the checkpoint at `path`, in little memory, and reports all that is wrong instead of throwing
/// at the first. `path` is as for Reader::open, but a folder means its newest checkpoint even if only an older one is
/// whole. Throws NotFoundError if there is no checkpoint to examine.
Verification verify(std::string_view path, const VerifyOptions& options = {});

struct SalvageOptions {
  IoOptions io{};

  /// Replace a checkpoint at the destination. The source is never replaced.
  bool force = false;
};

struct Salvage {
  /// The path that opens what was written.
  std::string path{};
  /// What verify says of the source. Its intact tensors were written.
  Verification source{};
  /// The names of the listed tensors that were not. Sorted.
  std::vector<std::string> lost{};
};

/// Writes every intact tensor of `source` to `destination`: a V2 prefix, unless it ends in .safetensors or .npz.
/// Throws CorruptError, and writes nothing, if none is intact; IoError with EEXIST if something is in the way.
Salvage salvage(std::string_view source, std::string_view destination, const SalvageOptions& options = {});

struct TidyOptions {
  IoOptions io{};

  /// Carry the steps out. False only plans them, and changes nothing.
  bool apply = false;

  /// TensorFlow takes no lock, so its save counts as dead only once its files have rested this long.
  double older_than_minutes = 15;
};

struct TidyStep {
  enum class Action {
    kRemove,
    /// Write the state file anew.
    kRewrite,
    /// It looks like a leftover but stays, for the reason given.
    kKeep,
    /// Give a complete save the last rename that it lacks.
    kFinish,
  };

  Action action = Action::kKeep;
  std::string path{};
  /// Safe to print.
  std::string reason{};
  /// What a removal frees.
  std::uint64_t bytes = 0;
};

/// "remove", "rewrite", "keep" or "finish".
std::string_view tidy_action_name(TidyStep::Action action);

/// Finds what dead saves left directly in `folder`, the saves that lack only their last rename, and what
/// its state file gets wrong. It never touches a running save, a whole checkpoint, or a file that no save would have
/// made. Throws NotFoundError if there is no such folder.
std::vector<TidyStep> tidy(std::string_view folder, const TidyOptions& options = {});

}  // namespace tensorkeep
