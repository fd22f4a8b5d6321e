#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "reliability/simulated_disk.h"
#include "support/fixtures.h"

/// The ways to save that every promise is tried on. Saves are numbered from 1, and their values tell the number.
namespace tensorkeep::test {

/// Where a scenario plays.
struct Site {
  /// It need not exist.
  std::string folder;
  IoOptions io;
  /// The size of the tensors.
  std::int64_t rows = 2;
};

/// A site two folders deep, so that a first save has to make both.
Site site_on(SimulatedDisk& disk);

/// The float32 tensors "a", "b" and "c" of shape [rows, 2]. Counted through all three, element i is 1000 × version + i.
Tensors tensors_of_version(int version, std::int64_t rows = 2);

/// What the incremental scenarios save as "frozen" beside those. It never changes, and is most of the bytes.
Tensor frozen_tensor(std::int64_t rows = 2);

/// The version that all of `tensors` belong to. Throws std::logic_error if there is none.
int version_of(const Tensors& tensors, std::int64_t rows = 2);

/// Reads the three tensors, under their own names or an object graph's keys, and returns version_of them.
/// Throws std::logic_error if there is a frozen tensor and it is wrong.
int version_in(const Reader& reader, std::int64_t rows = 2);

constexpr std::string_view kBaseName = "base";

using SaveVersion = std::function<void(const Site&, int version)>;

/// Returns nothing if it finds no checkpoint, and throws if it finds one that is not whole.
using LoadVersion = std::function<std::optional<int>(const Site&)>;

struct Scenario {
  std::string name;
  /// What made the versions 1, 2 and so on, which are there beforehand.
  std::vector<SaveVersion> earlier{};
  /// Each call acts as a new process would.
  SaveVersion save{};
  /// The name that opens the checkpoint within the folder. Empty for a training folder, whose state file tells.
  std::string checkpoint{};
  /// Every way in which a program finds the newest checkpoint again.
  std::vector<LoadVersion> loads{};
  DiskKind disk = DiskKind::kFileSystem;
  /// Sharded V1 refuses to replace a whole checkpoint.
  bool overwrites = true;
  /// If storage fails to remove an old shard here, nothing proves later that it was this path's, so it stays.
  bool may_strand_shards = false;
  /// If not null, it first saves kBaseName, which is there to stay.
  std::function<void(const Site&)> make_base{};

  int old_version() const { return static_cast<int>(earlier.size()); }
  int new_version() const { return old_version() + 1; }

  /// A disk with the earlier versions on it, all synced.
  DiskImage start(std::int64_t rows = 2) const;
};

/// Those of the Writer, which save to one path again and again.
std::vector<Scenario> writer_scenarios();

/// Those of the Saver and the CheckpointManager, which save each version under its own number and keep two.
std::vector<Scenario> training_scenarios();

const std::vector<Scenario>& all_scenarios();

/// Why the site does not hold one whole version from `lowest` to `highest`, or "" if it does. 0 stands for none at all.
std::string fault_at(const Site& site, const Scenario& scenario, int lowest, int highest);

/// The files that are not the checkpoint's, or in a training folder those of no checkpoint that is listed.
std::vector<std::string> leftovers_at(const Site& site, const Scenario& scenario);

/// Saves `version` after a save that failed or died, and says why that did not leave it whole and the folder tidy, or
/// "".
std::string fault_of_next_save(const Site& site, const Scenario& scenario, int version);

}  // namespace tensorkeep::test
