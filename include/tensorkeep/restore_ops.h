#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/reader.h"

/// TensorFlow's checkpoint operations: Restore, RestoreSlice, RestoreV2 and MergeV2Checkpoints.
namespace tensorkeep::train {

/// Keeps the checkpoints that were used last open, so that many small reads do not each read an index again. Each use
/// first asks storage whether the files are still the same. Copies share the cache, and any number of threads may use
/// it.
///
/// An open file keeps its disk space even once it is deleted. It is closed when its checkpoint is pushed out, when any
/// other is opened after it was replaced, and by `clear`.
class ReaderCache {
 public:
  /// Holds up to `capacity` checkpoints, each opened with `options`.
  explicit ReaderCache(std::size_t capacity = 4, ReadOptions options = {});

  /// Like Reader::open.
  Reader open(std::string_view path) const;

  /// How many checkpoints are held.
  std::size_t size() const;

  void clear() const;

 private:
  friend class CachedReaders;
  std::shared_ptr<class CachedReaders> readers_;
};

/// One tensor, or a part of one, that an operation is to read.
struct RestoreRequest {
  std::string name;
  /// What it must be: nothing is converted.
  DType dtype = DType::kFloat32;
  /// The shape that it must have and the part wanted; empty for all of it, whatever its shape.
  ShapeAndSlice shape_and_slice{};
};

/// Restore and RestoreSlice: reads from the V1 files that `file_pattern` matches, which together are one checkpoint.
///
/// The pattern may hold `*`, `?` and `[…]`, but a name that exists as written is taken literally. `preferred_shard` is
/// a position among the sorted matches: that file is opened first, and the others only if it lacks any of what is asked
/// for. With -1, or a position past the last file, all are opened.
///
/// Throws InvalidArgumentError for a `preferred_shard` below -1, NotFoundError if no file matches, MismatchError for
/// another dtype or full shape, and what Reader::read throws.
Tensor restore_slice(std::string_view file_pattern, const RestoreRequest& request, int preferred_shard = -1,
                     const ReaderCache& cache = ReaderCache());

/// RestoreV2: one tensor for each request, from the V2 checkpoint at `prefix` or, if that has no index, from the V1
/// file or shard pattern `prefix`. Throws as restore_slice does, with every missing or mismatched tensor in one error.
std::vector<Tensor> restore_v2(std::string_view prefix, std::span<const RestoreRequest> requests,
                               const ReaderCache& cache = ReaderCache());

struct MergeOptions {
  IoOptions io{};

  /// Remove the inputs' folders if the merge leaves them empty.
  bool delete_old_dirs = true;

  /// As in WriteOptions. Data files that are linked instead of copied are as durable as their own save made them.
  bool durable = true;
};

/// Makes one V2 checkpoint at `destination` of those at `prefixes`, replacing any that is there in one step, and only
/// then removes them. Data files are linked, or copied where storage cannot; those that no tensor uses are dropped.
///
/// Throws InvalidArgumentError, with everything left as it was, if the inputs share a tensor, hold slices that overlap
/// or disagree, or differ in byte order, or if one of them is the destination.
void merge_v2_checkpoints(std::span<const std::string> prefixes, std::string_view destination,
                          const MergeOptions& options = {});

}  // namespace tensorkeep::train
