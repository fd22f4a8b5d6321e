#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/error.h"
#include "tensorkeep/options.h"

/// The checkpoints of a training run, seen together.
namespace tensorkeep {

struct HistoryOptions {
  IoOptions io{};

  /// Read the weights of every checkpoint, in bounded memory, to fill HistoryEntry::statistics.
  bool statistics = false;

  /// If not empty, the path of a page to write, with the curves of the statistics and a histogram of each layer. It
  /// implies `statistics`. A file that is there is replaced only if it is such a page, or with `force`.
  std::string html{};
  bool force = false;
};

/// The floating weights of one checkpoint, taken as one vector. Optimizer state and counters are not among them.
struct WeightStatistics {
  /// The Euclidean norm. It is not finite if any weight is not.
  double norm = 0;
  /// How many values are NaN or infinite.
  std::uint64_t non_finite = 0;

  /// The distance from the weights of the checkpoint before, in the same series. Nothing for the first, or if that one
  /// is of another model.
  std::optional<double> change{};
  /// The layer with the largest share in `change`, and the weight that has the largest in that. Empty if none moved.
  std::string moved_most{};
  std::string moved_most_weight{};

  /// Whether this is where the weights began to run away. docs/history.md has the rule.
  bool blew_up = false;
};

struct HistoryEntry {
  /// The path that opens it.
  std::string path;
  /// The number that its name ends in.
  std::optional<std::int64_t> step{};
  /// In seconds since 1970: when it was saved according to the state file, or else when its files were written.
  double time = 0;
  /// The size of its files.
  std::uint64_t bytes = 0;
  std::optional<double> metric{};
  bool pinned = false;
  /// The JSON that was given to its save; empty if there was none.
  std::string metadata{};

  /// Nothing unless they were asked for, and if the checkpoint cannot be read.
  std::optional<WeightStatistics> statistics{};

  /// The part of `bytes` that is in files which it shares with another checkpoint of the folder. The rest is its own.
  std::uint64_t shared_bytes = 0;
};

/// The checkpoints directly in `folder`, oldest first, with or without a state file. Unless `options` ask for more, it
/// reads no weights. One that is damaged is still listed, with a warning. Throws NotFoundError if there is none.
std::vector<HistoryEntry> history(std::string_view folder, const HistoryOptions& options = {});

/// Keeps the checkpoint at `path`, which is as for Reader::open, from being deleted by retention or overwritten by a
/// manager, even one that is running. Returns the path that opens it. Throws NotFoundError if there is none.
std::string pin(std::string_view path, const IoOptions& io = {});

/// Undoes `pin`, so that the next save of the run may delete the checkpoint.
std::string unpin(std::string_view path, const IoOptions& io = {});

}  // namespace tensorkeep
