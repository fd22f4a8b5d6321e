#pragma once

#include <functional>
#include <string>

#include "folder/obsolete_files.h"
#include "folder/path_lock.h"

/// Deleting a checkpoint, and what sharded saves gather on the way to one.
namespace tensorkeep {

/// Removes the checkpoints of `survey` that pass `is_unwanted`, with what dead saves left there. Their notes and their
/// graph go with the last of them. `lock` is the path's.
void remove_checkpoints(Storage& storage, const PathLock& lock, const PathSurvey& survey,
                        const std::function<bool(const StoredCheckpoint&)>& is_unwanted, bool voids_markers,
                        bool durable);

/// If the lock of the save path is plainly a dead holder's, takes it and sweeps the path.
void clear_dead_save(const Inventory& inventory, const std::string& save_path, bool durable);

/// A folder in which a builder with a `save_op` of its own writes the parts of a sharded V2 save. It is `P_temp`,
/// unless the parts of another program are there. The parts and the emptied folder are removed when this object is
/// destroyed.
class PartsFolder {
 public:
  /// Throws IoError if another save holds the folder.
  PartsFolder(Storage& storage, const std::string& save_path, bool durable);
  ~PartsFolder();
  PartsFolder(const PartsFolder&) = delete;
  PartsFolder& operator=(const PartsFolder&) = delete;

  /// The prefix of one part.
  std::string part(int shard, int count) const;

 private:
  void clear(std::optional<double> dead_holder);

  Storage& storage_;
  std::string path_;
  std::optional<PathLock> lock_;
};

}  // namespace tensorkeep
