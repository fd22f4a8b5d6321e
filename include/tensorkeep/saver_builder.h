#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensorkeep/reader.h"
#include "tensorkeep/saveable.h"
#include "tensorkeep/writer.h"

namespace tensorkeep::train {

using Saveables = std::span<const std::shared_ptr<SaveableObject>>;

/// Decides how saveables reach their files and come back. Derive from it to log, rename, transform or fetch values.
class BaseSaverBuilder {
 public:
  /// Throws InvalidArgumentError unless `write_version` is 1 or 2.
  explicit BaseSaverBuilder(int write_version = 2);
  virtual ~BaseSaverBuilder() = default;

  int write_version() const { return write_version_; }

  /// Writes one shard as an unsharded checkpoint at `filename`. The shards of a save are written at the same time, from
  /// several threads. For sharded V2, `filename` is a part that is then merged.
  virtual void save_op(const std::string& filename, Saveables saveables, const WriteOptions& options);

  /// One tensor for each spec of `saveable`. `preferred_shard` is the number of its shard, or -1 if there are none.
  virtual std::vector<Tensor> restore_op(const Reader& checkpoint, const std::shared_ptr<SaveableObject>& saveable,
                                         int preferred_shard);

  /// One tensor for each spec of one shard's saveables, in order; whatever it returns is assigned. This one calls
  /// `restore_op` for each. With `restore_sequentially` it is given one saveable at a time.
  virtual std::vector<Tensor> bulk_restore(const Reader& checkpoint, Saveables saveables, int preferred_shard,
                                           bool restore_sequentially);

 private:
  int write_version_;
};

/// The default: it fetches a whole shard in one read, and never calls `restore_op`. Unless it is derived from,
/// variables are read straight into their own memory.
class BulkSaverBuilder : public BaseSaverBuilder {
 public:
  using BaseSaverBuilder::BaseSaverBuilder;

  std::vector<Tensor> bulk_restore(const Reader& checkpoint, Saveables saveables, int preferred_shard,
                                   bool restore_sequentially) override;
};

}  // namespace tensorkeep::train
