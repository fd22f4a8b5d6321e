#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/error.h"
#include "tensorkeep/options.h"

/// The `checkpoint` file of a training folder, and the checkpoints that it names.
///
/// A checkpoint's path is its prefix, or for sharded V1 the pattern `P-?????-of-0000N`. Nothing else in a path is
/// special: `r[1]/m` is a folder called `r[1]`.
namespace tensorkeep::train {

/// What a state file says. The fields have TensorFlow's names.
struct CheckpointState {
  /// The newest checkpoint.
  std::string model_checkpoint_path;
  /// Those that are kept, oldest first.
  std::vector<std::string> all_model_checkpoint_paths{};
  /// When each of those was saved, in Unix seconds; or none at all. TensorFlow 1.10 and older take a state file that
  /// has any times for a missing one.
  std::vector<double> all_model_checkpoint_timestamps{};
  /// When the last checkpoint that is preserved for good was saved; 0 if not recorded.
  double last_preserved_timestamp = 0;

  friend bool operator==(const CheckpointState&, const CheckpointState&) = default;
};

struct StateFileOptions {
  IoOptions io{};

  /// The name of the state file within its folder.
  std::string latest_filename = "checkpoint";

  /// When writing, record paths relative to the folder, so that it can be moved. False leaves absolute ones absolute.
  bool save_relative_paths = true;

  /// When writing, sync the file and its folder.
  bool durable = true;
};

/// The state file of `folder`, or nothing if there is none. Relative paths are joined to the folder. For a path that
/// was recorded somewhere else, Windows included, a checkpoint of that name in the folder takes its place.
/// The checkpoints need not exist.
///
/// Throws CorruptError if the file cannot be parsed or names no checkpoint. Warns if it can be parsed but is no longer
/// as tensorkeep wrote it, which may be an edit or damage.
std::optional<CheckpointState> get_checkpoint_state(std::string_view folder, const StateFileOptions& options = {});

/// The newest checkpoint that the state file names. If files of that one are missing, it warns and gives the newest
/// listed one that has them all, or failing that the newest of which anything is left, so that damage never passes for
/// a fresh start. Nothing if there is no state file or all its checkpoints are gone. Tensor data is not read.
std::optional<std::string> latest_checkpoint(std::string_view folder, const StateFileOptions& options = {});

/// Replaces the state file in one step. The paths in `state` are as the caller would open them, and the newest is added
/// to the list unless it is already last. Throws InvalidArgumentError if there are times, but not one for each path, or
/// if a checkpoint has the state file's own name, or if the file there never was a state file.
void update_checkpoint_state(std::string_view folder, CheckpointState state, const StateFileOptions& options = {});

/// Whether a checkpoint of any format is at `path` with all its files. Tensor data is not read.
bool checkpoint_exists(std::string_view path, const IoOptions& io = {});

struct RemoveOptions {
  IoOptions io{};

  /// The file `P.<this>` goes with the checkpoint. Empty leaves it.
  std::string meta_graph_suffix = "meta";

  /// Sync the folder once the index is gone, so that not even a power loss leaves an index without its data.
  bool durable = true;
};

/// Deletes the files of the checkpoint at `path`, in any format that can be written, with its pin and metric, and no
/// others. The state file stays as it is. A missing checkpoint is no error. Throws IoError if a save to `path` is
/// running.
void remove_checkpoint(std::string_view path, const RemoveOptions& options = {});

}  // namespace tensorkeep::train
