#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "tensorkeep/storage.h"

/// Deleting checkpoints, and what interrupted saves leave behind.
namespace tensorkeep {

/// Removes the V2 checkpoint at a claimed prefix, given the claim's neighbours. The index goes first.
void remove_bundle_files(Storage& storage, const std::string& prefix, std::span<const std::string> neighbours,
                         bool durable);

/// Removes the file `P.<suffix>` of a claimed prefix, if there is one. An empty suffix names none.
void remove_meta_graph(Storage& storage, const std::string& prefix, std::string_view suffix);

/// Runs `action`, which clears up after a dead save, and gives up quietly if it turns out that the save is running.
void unless_busy(const std::function<void()>& action);

/// The folder `P_temp`, in which TensorFlow, and a builder with a `save_op` of its own, gather the parts of a sharded
/// V2 save. Its files called `part-…` are removed when it is claimed and again on release, and so is the emptied
/// folder.
class PartsFolder {
 public:
  static std::string path_for(const std::string& prefix) { return prefix + std::string(kSuffix); }
  static constexpr std::string_view kSuffix = "_temp";

  /// Throws IoError if another save holds the folder. The prefix's own folder must exist.
  PartsFolder(Storage& storage, const std::string& prefix);
  ~PartsFolder();
  PartsFolder(const PartsFolder&) = delete;
  PartsFolder& operator=(const PartsFolder&) = delete;

  /// The prefix of one part.
  std::string part(int shard, int count) const;

 private:
  void clear();

  Storage& storage_;
  std::string path_;
  std::unique_ptr<StorageLock> lock_;
};

/// Finds the saves and removals in `folder` that died, by the lock files that they left, and for each prefix that
/// passes `wanted` removes the files that belong to no whole checkpoint. Running saves are left alone.
void clear_dead_saves(Storage& storage, const std::string& folder, bool durable,
                      const std::function<bool(const std::string& prefix)>& wanted);

/// publish_file for a file beside checkpoints, such as the state file: it makes the folder, waits for other writers of
/// that file, and clears what dead ones left.
/// On a file system, nobody else replaces the file from the call of `contents` on.
void publish_side_file(Storage& storage, const std::string& path, const std::function<std::string()>& contents,
                       bool durable);

}  // namespace tensorkeep
