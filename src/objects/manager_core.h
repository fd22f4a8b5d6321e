#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "objects/checkpoint_core.h"
#include "series/managed_folder.h"
#include "tensorkeep/checkpoint_manager.h"

namespace tensorkeep::train {

/// A CheckpointManager, less its objects: numbers, intervals, and keeping the ranks of a group in step.
/// The Checkpoint's counter must be set before `save` and `restore_or_initialize`.
class ManagerCore {
 public:
  struct Resumed {
    std::string path;
    std::shared_ptr<Restoration> restoration;
  };

  /// Gives a fresh view of the objects for each checkpoint that is tried. It must last until the next is asked for.
  using FreshObjects = std::function<LiveObjects&()>;

  /// As in CheckpointManager. Every call is given the same `options`. They are not kept, because callbacks held here
  /// would be out of sight of Python's garbage collector.
  ManagerCore(std::shared_ptr<CheckpointCore> checkpoint, std::string directory, const ManagerOptions& options);
  std::optional<std::string> save(const FreshObjects& objects, const ManagerSaveOptions& request,
                                  const ManagerOptions& options);
  std::optional<Resumed> restore_or_initialize(const FreshObjects& objects, const ManagerOptions& options,
                                               const CheckpointReadOptions& read);
  void set_pinned(const std::string& prefix, bool pinned);

  /// Any thread may call it.
  FolderView view() const;

 private:
  /// What a background save needs too.
  struct Shared;

  std::optional<Resumed> restore_newest_whole(const FreshObjects& objects, const CheckpointReadOptions& read);
  std::optional<Resumed> restore_first_whole(const FreshObjects& objects, const CheckpointReadOptions& read, int look,
                                             bool& is_overtaken);
  std::shared_ptr<Restoration> open_verified(const std::string& path, LiveObjects& objects,
                                             CheckpointReadOptions read) const;
  void refresh();
  void change_folder(std::string_view step, const std::function<void()>& action);

  std::shared_ptr<CheckpointCore> checkpoint_;
  std::string directory_;
  IoOptions io_;
  std::shared_ptr<Collective> group_;
  std::shared_ptr<Shared> shared_;
  /// From a restore until the next save.
  std::shared_ptr<Restoration> resumed_;
};

}  // namespace tensorkeep::train
