#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/driver.h"

/// What the name of a file says about it. This is the one place where names are parsed; nothing here touches storage.
///
/// Files belong to a save path, `P`: the path that a save was given, such as `run/ckpt-7` or `model.safetensors`.
namespace tensorkeep {

constexpr std::string_view kUsualStateFile = "checkpoint";

enum class FileRole {
  /// The file or folder `P` itself.
  kPlain,
  /// As a format names them.
  kIndex,
  kShard,
  /// `P.tk-lock`, which a save, a removal or a pin holds. One that nobody holds was left by a process that died.
  kLock,
  /// `P.tk-unlisted`, and then a dot and the name of the state file if that is not the usual one. It is empty, and says
  /// that the checkpoint is on its way into a state file or out of it, and so is nobody's to keep unless listed there.
  kMarker,
  /// The lock on a marker, which is held until the state file has been replaced and the surplus deleted.
  kMarkerLock,
  /// `P.tk-keep`: a pin or a metric.
  kNotes,
  /// A file that tensorkeep has yet to rename.
  kPending,
  /// A file that TensorFlow has yet to rename, going by its name.
  kTemporary,
  /// A file in the folder where a sharded save gathers its parts, and that folder. No name alone shows these.
  kPart,
  kPartsFolder,
  /// The graph that a Saver writes beside a checkpoint, under an ending of the caller's choice.
  kGraph,
};

struct FolderFile {
  std::string path;
  FileRole role = FileRole::kPlain;
  std::string save_path{};
  /// Of an index or a shard, or of the one that an unpublished file is to become.
  const FormatDriver* driver = nullptr;
  /// The number of shards that a shard's name gives.
  int count = 0;
  /// The name that a pending or temporary file is to get.
  std::string target{};

  bool is_lock() const { return role == FileRole::kLock || role == FileRole::kMarkerLock; }
};

FolderFile parse_file_name(const std::string& path);

std::string lock_path(std::string_view path);
std::string notes_path(std::string_view save_path);
std::string marker_path(std::string_view save_path, std::string_view state_file = kUsualStateFile);

/// The index that `driver` has for `save_path`, or "" if it has none.
std::string index_path_of(const FormatDriver& driver, std::string_view save_path);

/// The save path of the checkpoint that `path` opens: `path`, less the tail of a shard pattern or of a JSON index.
std::string save_path_of(std::string_view path);

/// The folder `P_temp`, in which TensorFlow, and a builder with a `save_op` of its own, gather the parts of a sharded
/// V2 save. With `is_unique` it gets a random tail, as in TensorFlow 1.
std::string parts_folder_path(std::string_view save_path, bool is_unique = false);

/// The inverse, or "".
std::string save_path_of_parts(std::string_view folder);

/// If `file` is named like a file of one such part: that part's prefix, its number and the number of parts.
std::optional<ShardName> parse_part_file(std::string_view file);

/// Orders names as people do: runs of digits compare as numbers, padded or not.
bool comes_before(std::string_view a, std::string_view b);

}  // namespace tensorkeep
