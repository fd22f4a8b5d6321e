#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorkeep/reader.h"
#include "tensorkeep/trackable.h"
#include "tensorkeep/writer.h"

namespace tensorkeep::train {

/// How objects are saved.
struct CheckpointOptions {
  /// The format must be V2. With a group, all its ranks make the same calls on the same graph of objects, in which a
  /// variable is either this rank's box of a larger tensor or stored once. The first save that finds a small one
  /// of the latter to differ between ranks gives a warning.
  WriteOptions write{};

  /// Return as soon as the values are copied, and write them on another thread. The copy is kept for the next save.
  /// A failure is thrown by `wait` or by the next save or restore. If none of those comes, it is printed, and unless a
  /// later save to that folder succeeds the process ends with status 1. A process that exits normally finishes its
  /// saves first.
  bool asynchronous = false;

  /// Given the prefix once its files exist, and before any state file names it. A throw fails the save.
  /// They run on the thread that writes, and on every rank.
  std::vector<std::function<void(const std::string& prefix)>> write_callbacks{};

  /// Chooses the data file, from 0, for the value with this key and size.
  std::function<int(const std::string& key, std::uint64_t bytes)> shard_of{};

  /// JSON to store with the checkpoint, or empty for none. `history` shows it.
  std::string metadata{};
};

struct CheckpointReadOptions {
  ReadOptions read{};

  /// Leave slots out of the restore and of its checks.
  bool skip_slot_variables = false;

  /// Throw MismatchError, before anything changes, unless every value of the program and every stored value has a
  /// partner. The save counter needs none, and neither do the tensors of a name-based checkpoint.
  bool strict = false;

  /// Objects to leave alone, with all that only they lead to. They count neither as missing nor as unused. Each is a
  /// regular expression in RE2's syntax that must match a whole key, or a whole path such as "model/head.weight": the
  /// names of the edges, joined by '/'. One that matches nothing gives a warning.
  std::vector<std::string> exclude{};

  /// Convert numbers that are stored with another dtype, and warn of any that the new one cannot express.
  bool cast = false;
};

/// What a restore has done so far. The lists hold keys, in the order of their graph.
struct RestoreReport {
  std::vector<std::string> restored{};
  /// Values of the program that got nothing, under the keys that a save would give them.
  std::vector<std::string> missing{};
  /// Stored values that nothing has taken.
  std::vector<std::string> unused{};
};

/// The outcome of a restore, deferred values included. Its checks look at the objects, which must still exist, and
/// throw MismatchError. For a name-based checkpoint, all three mean that every variable was found.
///
/// Unused values are reported as a warning once the status is gone and no Checkpoint waits to restore them.
class RestoreStatus {
 public:
  /// Every stored value was restored, and every value of the program too.
  const RestoreStatus& assert_consumed() const;

  /// Every value of the program was restored.
  const RestoreStatus& assert_existing_objects_matched() const;

  /// Something besides the save counter was restored.
  const RestoreStatus& assert_nontrivial_match() const;

  /// Silences the warning about unused values.
  const RestoreStatus& expect_partial() const;

  RestoreReport report() const;

 private:
  friend class Checkpoint;
  struct State;
  explicit RestoreStatus(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// Saves and restores all that can be reached from some objects, as `tf.train.Checkpoint` does. It is a handle: its
/// copies are the same Checkpoint, and the last of them waits for a background save. One thread at a time may use it.
class Checkpoint {
 public:
  using Children = std::map<std::string, Object>;

  /// Pairs of an object and its stand-in. Ids and keys come from the first, values and names from the second.
  using ObjectMap = std::vector<std::pair<Object, Object>>;

  explicit Checkpoint(const Children& children = {});

  /// Makes `root` the root of the graph, so that keys start with its own edges, and adds `children` and the edge "root"
  /// to them. Using it throws InvalidArgumentError if `root` has another child under one of those names.
  static Checkpoint rooted_at(Object root, Children children = {});

  /// Adds or replaces an edge from the root, and restores what was deferred for it.
  void add(const std::string& name, Object child);

  /// The number of the last `save`. From its first use on, it is a child of the root.
  std::int64_t& save_counter();

  /// Writes exactly `prefix`, with no state file, and returns it. Throws as Writer::commit does.
  std::string write(const std::string& prefix, const CheckpointOptions& options = {}, const ObjectMap& stand_ins = {});

  /// Counts up, writes `<prefix>-<count>`, makes the folder's state file name that alone, and returns it. It deletes
  /// nothing. A failed save leaves the count as it was.
  std::string save(const std::string& prefix, const CheckpointOptions& options = {});

  /// Fills the objects from the checkpoint at `path`, which is anything that Reader::open takes. Objects are matched by
  /// the names of their edges, or by variable names if no graph is stored. No path restores nothing.
  ///
  /// Throws MismatchError for another dtype or shape, before it changes anything. If a value turns out to be damaged,
  /// it throws CorruptError and the objects' values are unspecified.
  RestoreStatus read(const std::optional<std::string>& path, const CheckpointReadOptions& options = {});

  /// Like read, but pairs with `save`: it restores the save counter too.
  RestoreStatus restore(const std::optional<std::string>& path, const CheckpointReadOptions& options = {});

  /// Gives objects that have appeared since a restore the values that it deferred. These come from the checkpoint as it
  /// was opened, each once, and of two restores the later wins. An object that takes the place of a restored one counts
  /// as restored.
  void restore_deferred();

  /// Waits for a background save, and throws if it failed.
  void wait();

  /// A Checkpoint may be a child of another.
  void track(Tracker& tracker);

 private:
  friend class CheckpointManager;
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace tensorkeep::train
