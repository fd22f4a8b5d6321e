#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/driver.h"

/// Which files make up a checkpoint, and whether they are all there. No folder is listed and no tensor data is read.
namespace tensorkeep {

struct StoredCheckpoint {
  Location location;
  /// The file without which it does not answer to its path: the index, its one file, or the first of its shards.
  std::string commit_point;
  /// Its other files, as far as they exist.
  std::vector<std::string> shards{};
  /// Those that it needs and lacks. Of very many, only the first few.
  std::vector<std::string> missing{};
  /// Why it cannot be whole, such as "run/m.data-00001-of-00002 is missing". Empty if all its files are there.
  std::string defect{};
  /// The commit point is too damaged to tell which shards are its own.
  bool is_unreadable = false;
  /// The commit point is a file of no format that we know.
  bool is_foreign = false;

  bool complete() const { return defect.empty(); }
  /// Shards that have no index and lack others are no checkpoint yet, or no longer.
  bool is_partial_set() const { return !location.files.empty() && !missing.empty(); }
};

/// Whether a file exists. It lets a fresh listing answer in place of storage.
using FileTest = std::function<bool(const std::string& path)>;

/// These three are for a commit point that is known to exist, and throw NotFoundError if it has just gone.
StoredCheckpoint examine_index(Storage& storage, Location location, std::string index, const FileTest& exists);
StoredCheckpoint examine_file(Storage& storage, const std::string& path, const FileTest& exists);
/// For a format without an index. Nothing if none of the location's files exists.
std::optional<StoredCheckpoint> examine_shard_set(Storage& storage, Location location, const FileTest& exists);

/// What `path` opens, if it is a prefix, a file or a shard pattern. Nothing if nothing at all is there.
std::optional<StoredCheckpoint> examine_checkpoint(Storage& storage, const std::string& path);

/// Whether examine_checkpoint would find anything. It opens no index.
bool has_checkpoint(Storage& storage, const std::string& path);

/// The shards that an index names. One that is missing or damaged names none.
std::vector<std::string> shards_if_readable(Storage& storage, const ShardScheme& scheme, const std::string& index);

/// When the checkpoint was written, in Unix seconds; 0 if unknown.
double time_of(Storage& storage, const StoredCheckpoint& checkpoint);

}  // namespace tensorkeep
