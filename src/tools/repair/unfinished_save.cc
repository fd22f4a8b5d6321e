#include "tools/repair/unfinished_save.h"

#include <algorithm>

#include "checkpoint/open_checkpoint.h"
#include "folder/obsolete_files.h"
#include "folder/path_lock.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/restore_ops.h"
#include "tools/repair/mended_storage.h"

namespace tensorkeep {
namespace {

using Renames = std::map<std::string, std::string>;

class UnfinishedSaveFinder {
 public:
  UnfinishedSaveFinder(std::shared_ptr<Storage> storage, const Inventory& inventory, const IoOptions& io)
      : storage_(std::move(storage)), inventory_(inventory), options_{.io = {.threads = io.threads}} {}

  std::optional<UnfinishedSave> find(const PathFiles& at) {
    const std::string merged = at.has(FileRole::kPlain) ? save_path_of_parts(at.path) : "";
    std::optional<UnfinishedSave> save =
        !merged.empty() && is_folder(*storage_, at.path) ? find_parts(at.path, merged) : find_unpublished(at);
    if (save) {
      const std::vector<StoredCheckpoint> present = inventory_.examine(inventory_.at(save->save_path), true);
      save->is_blocked = !present.empty() && (present[0].is_foreign || is_sound(storage_, present[0]));
    }
    return save;
  }

 private:
  /// Whether every tensor can be read. A failure of storage says nothing about that, and is thrown.
  bool is_sound(const std::shared_ptr<Storage>& storage, const StoredCheckpoint& checkpoint) const {
    try {
      if (checkpoint.complete()) {
        const Reader reader = OpenCheckpoint::open(storage, checkpoint.location, options_);
        std::vector<ReadRequest> requests;
        for (const TensorInfo& tensor : reader.tensors()) {
          // A part of a sharded save holds only some slices of a tensor.
          for (const Slice& slice : tensor.slices.empty() ? std::vector<Slice>(1) : tensor.slices) {
            requests.push_back({tensor.name, slice});
          }
        }
        reader.check(requests);
      }
      return checkpoint.complete();
    } catch (const IoError&) {
      throw;
    } catch (const Error&) {
      return false;
    }
  }

  /// Whether `path` would open a sound checkpoint after `renames`. If so, adds them and its files to `save`.
  bool try_renames(const std::string& path, const Renames& renames, UnfinishedSave& save) const {
    const std::shared_ptr<Storage> renamed = mended_storage(storage_, {}, renames);
    const std::optional<StoredCheckpoint> found = examine_checkpoint(*renamed, path);
    if (!found || !is_sound(renamed, *found)) {
      return false;
    }
    std::set<std::string> files(found->shards.begin(), found->shards.end());
    files.insert(found->commit_point);
    const auto is_used = [&](const auto& rename) { return files.contains(rename.first); };
    if (!renames.empty() && std::ranges::none_of(renames, is_used)) {
      return false;
    }
    std::ranges::copy_if(renames, std::inserter(save.renames, save.renames.end()), is_used);
    for (const std::string& file : files) {
      save.files.insert(renames.contains(file) ? renames.at(file) : file);
    }
    save.format = found->location.format;
    return true;
  }

  std::optional<UnfinishedSave> find_unpublished(const PathFiles& at) const {
    std::multimap<double, const FolderFile*, std::greater<>> newest_first;
    for (const FolderFile& file : at.files) {
      const std::optional<FileStatus> status = file.target.empty() ? std::nullopt : storage_->status(file.path);
      if (status && !status->is_folder && (file.driver != nullptr || file.target == at.path)) {
        newest_first.emplace(status->modified, &file);
      }
    }
    Renames all;
    for (const auto& [time, file] : newest_first) {
      all.emplace(file->target, file->path);
    }
    std::set<std::string> tried_together;
    for (const auto& [time, file] : newest_first) {
      const std::string path =
          file->driver == nullptr ? at.path : file->driver->shards->location(at.path, file->count).path;
      UnfinishedSave save{.save_path = at.path, .leftover = file->path};
      if (try_renames(path, {{file->target, file->path}}, save) ||
          (all.size() > 1 && tried_together.insert(path).second && try_renames(path, all, save))) {
        return save;
      }
    }
    return std::nullopt;
  }

  std::optional<UnfinishedSave> find_parts(const std::string& folder, const std::string& merged) const {
    std::map<int, std::set<std::string>> by_count;
    for (const std::string& file : paths_in_folder(*storage_, folder)) {
      if (const std::optional<ShardName> part = parse_part_file(file)) {
        by_count[part->count].insert(part->prefix);
      }
    }
    for (const auto& [count, parts] : by_count) {
      UnfinishedSave save{.save_path = merged, .leftover = folder, .parts = {parts.begin(), parts.end()}};
      const auto is_whole = [&](const std::string& part) { return try_part(part, save); };
      if (std::cmp_equal(parts.size(), count) && std::ranges::all_of(parts, is_whole)) {
        return save;
      }
    }
    return std::nullopt;
  }

  /// A merge moves the data out of the parts one by one, and then writes the index.
  bool try_part(const std::string& part, UnfinishedSave& save) const {
    const std::optional<StoredCheckpoint> found = examine_checkpoint(*storage_, part);
    if (!found || found->missing.size() != 1) {
      const std::optional<UnfinishedSave> unpublished =
          found ? std::nullopt : find_unpublished(Inventory::around(*storage_, part).at(part));
      return try_renames(part, unpublished ? unpublished->renames : Renames(), save);
    }
    return std::ranges::any_of(inventory_.at(save.save_path).files, [&](const FolderFile& moved) {
      return moved.role == FileRole::kShard && !save.files.contains(moved.path) &&
             try_renames(part, {{found->missing[0], moved.path}}, save);
    });
  }

  std::shared_ptr<Storage> storage_;
  const Inventory& inventory_;
  ReadOptions options_;
};

}  // namespace

std::optional<UnfinishedSave> find_unfinished_save(const std::shared_ptr<Storage>& storage, const Inventory& inventory,
                                                   const PathFiles& at, const IoOptions& io) {
  const bool has_leftovers =
      at.has(FileRole::kPending) || at.has(FileRole::kTemporary) || !save_path_of_parts(at.path).empty();
  const auto is_held = [&](const FolderFile& file) { return file.is_lock() && storage->is_locked(file.path); };
  return has_leftovers && std::ranges::none_of(at.files, is_held)
             ? UnfinishedSaveFinder(storage, inventory, io).find(at)
             : std::nullopt;
}

bool finish_save(const std::shared_ptr<Storage>& storage, const Inventory& inventory, const PathFiles& at,
                 const UnfinishedSave& save, const IoOptions& io) {
  {
    const std::optional<PathLock> lock = PathLock::try_take(*storage, save.save_path);
    // A save that has come and gone since we looked has taken the pending files with it, or has left its own index.
    const std::optional<UnfinishedSave> still =
        lock ? UnfinishedSaveFinder(storage, inventory, io).find(at) : std::nullopt;
    if (!still || still->is_blocked || still->files != save.files) {
      return false;
    }
    // Whoever wrote them may not have synced them, but an index must never come before its shards.
    for (const bool is_index : {false, true}) {
      for (const auto& [to, from] : save.renames) {
        if ((parse_file_name(to).role == FileRole::kIndex) == is_index) {
          storage->rename(from, to);
        }
      }
      storage->sync_folder(save.parts.empty() ? folder_of(save.save_path) : save.leftover);
    }
    storage->remove(notes_path(save.save_path));
  }
  if (!save.parts.empty()) {
    train::merge_v2_checkpoints(save.parts, save.save_path, {.io = {.storage = storage, .threads = io.threads}});
  }
  return true;
}

}  // namespace tensorkeep
