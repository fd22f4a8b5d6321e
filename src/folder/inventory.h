#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "folder/file_roles.h"
#include "folder/stored_checkpoint.h"

namespace tensorkeep {

/// The files of one save path.
struct PathFiles {
  std::string path;
  std::vector<FolderFile> files{};

  bool has(FileRole role) const;
};

/// What is in a folder: one listing, with each name parsed once and the files grouped by save path.
/// One thread at a time may use it.
class Inventory {
 public:
  /// Lists `folder`. With a `stem` it takes in only the names that start so, and what may be an index of any name or an
  /// unpublished file. `storage` must outlive this object.
  Inventory(Storage& storage, std::string folder, std::string_view stem = "");

  /// With the stem that takes in every file which a save to `path` may touch.
  static Inventory around(Storage& storage, const std::string& path);

  Storage& storage() const { return *storage_; }
  const std::string& folder() const { return folder_; }

  /// By save path. These are spelled as join_path spells them.
  const std::map<std::string, PathFiles>& paths() const { return paths_; }

  /// However the folder of `save_path` is spelled. It has no files if none were listed.
  PathFiles at(const std::string& save_path) const;

  /// The listing answers if it can, and storage otherwise.
  bool has(const std::string& file) const;

  /// Whether the folder has nothing else in it, and so may have just been made.
  bool holds_only_locks() const { return holds_only_locks_; }

  /// The indexes in the folder that name `file` as a shard, whatever they or it are called. The first call reads them.
  std::span<const std::string> indexes_naming(const std::string& file) const;

  /// What is stored at a save path, in the order in which the formats answer to it. The first is the one that loads.
  /// With `is_stale` the listing may be out of date, so storage is asked about each file.
  std::vector<StoredCheckpoint> examine(const PathFiles& at, bool is_stale = false) const;

  /// The checkpoints that the names at a save path show, by the paths that open them. Only a file that has no telling
  /// name is opened, and counts if it is a whole file of a preferred format.
  std::vector<Location> named_checkpoints(const PathFiles& at) const;

  /// All checkpoints of the preferred formats, or if there are none, of any format. Numbers in their names sort by
  /// value, so the highest step comes last. It opens at most `most_opened` files that have no telling name.
  std::vector<Location> checkpoints(std::size_t most_opened = SIZE_MAX) const;

 private:
  bool is_index(const FolderFile& file) const;
  void add(FolderFile file);

  Storage* storage_;
  std::string folder_;
  std::string stem_;
  std::set<std::string> listed_;
  std::map<std::string, PathFiles> paths_;
  bool holds_only_locks_ = true;
  /// By shard.
  mutable std::optional<std::map<std::string, std::vector<std::string>>> indexes_;
};

/// The paths of all in `folder`, sorted, for code that matches patterns or names of its own.
std::vector<std::string> paths_in_folder(Storage& storage, const std::string& folder);

/// The index beside `file` if it is a shard of a format that is only read, and otherwise "".
std::string usual_index_of(Storage& storage, const Location& file);

/// Leaves out the archives and the like, unless they are all there is.
void drop_last_resorts(std::vector<Location>& checkpoints);

/// The paths that open `checkpoints`.
std::vector<std::string> paths_of(std::span<const Location> checkpoints);

/// Whether `checkpoints` differ only in the last number in their names, which is then their step.
bool is_one_series(std::span<const std::string> checkpoints);

}  // namespace tensorkeep
