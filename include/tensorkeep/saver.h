#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorkeep/saver_builder.h"
#include "tensorkeep/saver_def.h"

/// TensorFlow's name-based Saver, with no graph and no session.
namespace tensorkeep::train {

struct SaverOptions {
  IoOptions io{};

  /// Accept a stored tensor of another shape with as many elements. It does not apply to slices.
  bool reshape = false;

  /// Write one data file for each device, in parallel.
  bool sharded = false;

  /// How many of the newest checkpoints to keep. 0 deletes none, and lists only the newest in the state file.
  int max_to_keep = 5;

  /// Besides those, keep one checkpoint for good about this often. 0 keeps them all.
  double keep_checkpoint_every_n_hours = 10000;

  /// The scope of the names in the SaverDef. Empty means "save", or with `saver_def` no further scope.
  std::string name{};

  /// Finish each saveable before reading the next, so that only one is ever held twice.
  bool restore_sequentially = false;

  /// An earlier build, whose version, sharding and retention replace those given here.
  std::optional<SaverDef> saver_def{};

  /// Null means a BulkSaverBuilder. A builder's own version replaces `write_version`.
  std::shared_ptr<BaseSaverBuilder> builder{};

  /// Accept having nothing to save. Saving and restoring then do nothing.
  bool allow_empty = false;

  /// 1 or 2. Either is restored.
  int write_version = 2;

  /// Pad the step to eight characters with zeros.
  bool pad_step_number = false;

  /// As in StateFileOptions.
  bool save_relative_paths = true;

  /// The path that SaverOps, and the graph in a `.meta`, use when given none.
  std::string filename = "model";

  /// What to build for. Using the other throws InvalidArgumentError.
  bool build_save = true;
  bool build_restore = true;

  /// As in WriteOptions.
  bool durable = true;

  /// The time for retention, in Unix seconds. Null is the system's clock.
  std::function<double()> clock{};
};

/// What a builder makes of a `var_list`: a save and a restore, with no steps, state file or retention.
/// Copies share the saveables.
class SaverOps {
 public:
  /// Throws InvalidArgumentError for a list that is empty or ambiguous, and when sharded for a saveable on two devices.
  explicit SaverOps(const VarList& var_list, SaverOptions options = {});

  const SaverDef& saver_def() const;

  /// Whether there is nothing to save.
  bool empty() const;

  /// Writes a checkpoint at `prefix`, as Writer::commit does, and returns the path that opens it.
  std::string save(std::optional<std::string_view> prefix = std::nullopt) const;

  /// Fills every saveable from the checkpoint that `path` leads to, as for Reader::open. Tensors that nothing asks for
  /// are ignored. In an object-based checkpoint, a variable is also found by its own name.
  ///
  /// All names, dtypes and shapes are checked first: a NotFoundError or MismatchError lists every difference, and
  /// nothing has been assigned. An error that comes later says that the variables are partly restored.
  void restore(std::optional<std::string_view> path = std::nullopt) const;
  void restore(const Reader& checkpoint) const;

 private:
  friend class Saver;
  struct Plan;
  std::shared_ptr<const Plan> plan_;
};

struct SaverSaveOptions {
  /// Appended to the path after a dash.
  std::optional<std::int64_t> global_step{};

  /// The name of the state file, which lies beside the checkpoint.
  std::string latest_filename = "checkpoint";

  /// The file `P.<this>` is deleted with its checkpoint, whoever wrote it.
  std::string meta_graph_suffix = "meta";

  /// Also write that file: the smallest graph with which TensorFlow can restore and save these variables.
  bool write_meta_graph = false;

  /// False leaves the state file and the list of checkpoints as they are, and deletes nothing.
  bool write_state = true;
};

/// Saves numbered checkpoints, records them in the state file and deletes old ones. One thread at a time may use it.
class Saver {
 public:
  /// Throws as SaverOps does, and InvalidArgumentError for a negative count or time.
  explicit Saver(const VarList& var_list, SaverOptions options = {});

  /// TensorFlow's `defer_build`: the list may grow until `build`, and before that saving and restoring throw
  /// InvalidArgumentError.
  static Saver deferred(std::shared_ptr<const VarList> var_list, SaverOptions options = {});

  ~Saver();
  Saver(Saver&&) noexcept;
  Saver& operator=(Saver&&) noexcept;

  /// Does nothing if it is already built.
  void build();

  /// Builds again over other variables, or the same ones in new memory. The list of checkpoints carries on.
  void rebind(const VarList& var_list);

  const SaverOps& ops() const;

  /// Writes the checkpoint, then the state file, then deletes what is no longer kept. Returns the path that opens it,
  /// or nothing if there is nothing to save. The first save of a name in a folder takes charge of the checkpoints of
  /// that name which the state file lists. Throws InvalidArgumentError if the folder does not exist.
  std::optional<std::string> save(std::string_view path, const SaverSaveOptions& options = {});

  /// As SaverOps::restore.
  void restore(std::string_view path) const { ops().restore(path); }

  /// Those that are kept, oldest first.
  std::vector<std::string> last_checkpoints() const;

  /// Replaces the list with those of `paths` that exist, dated by their files.
  void recover_last_checkpoints(std::span<const std::string> paths);

  /// Replaces the list with paths and their times in Unix seconds.
  void set_last_checkpoints_with_time(std::span<const std::pair<std::string, double>> checkpoints);

 private:
  struct State;
  explicit Saver(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tensorkeep::train
