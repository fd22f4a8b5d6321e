#include "folder/keep_notes.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <functional>

#include "core/crc32c.h"
#include "core/errors.h"
#include "folder/inventory.h"
#include "folder/path_lock.h"
#include "platform/numbers.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"

namespace tensorkeep::train {
namespace {

constexpr std::string_view kMetricLine = "metric ";
constexpr std::string_view kPinnedLine = "pinned\n";
constexpr std::uint64_t kMostKeepNotesBytes = 256;

std::string print_keep_notes(const KeepNotes& notes) {
  const std::string text = fmt::format("{}{}", notes.metric ? fmt::format("{}{}\n", kMetricLine, *notes.metric) : "",
                                       notes.pinned ? kPinnedLine : "");
  return fmt::format("{}crc32c {:08x}\n", text, crc32c(text));
}

/// Nothing unless `text` is exactly what print_keep_notes gives, but for its line ends.
std::optional<KeepNotes> parse_keep_notes(std::string text) {
  std::erase(text, '\r');
  KeepNotes notes{.pinned = text.find(kPinnedLine) != std::string::npos};
  if (text.starts_with(kMetricLine)) {
    parse_double(std::string_view(text).substr(kMetricLine.size()), notes.metric.emplace());
  }
  return print_keep_notes(notes) == text ? std::optional(notes) : std::nullopt;
}

/// Format version 1 named the notes of a sharded V1 checkpoint after its pattern.
std::vector<std::string> notes_paths(const std::string& checkpoint) {
  std::vector<std::string> paths = {notes_path(save_path_of(checkpoint))};
  if (paths[0] != notes_path(checkpoint)) {
    paths.push_back(notes_path(checkpoint));
  }
  return paths;
}

/// Replaces the notes in one step, or removes them if they become empty. The caller holds the path's lock.
void change_keep_notes(Storage& storage, const std::string& checkpoint, const StateFileOptions& options,
                       const std::function<void(KeepNotes&)>& change) {
  KeepNotes notes = read_keep_notes(storage, checkpoint, options.io);
  change(notes);
  const std::vector<std::string> paths = notes_paths(checkpoint);
  if (!notes.empty()) {
    publish_file(storage, paths[0], print_keep_notes(notes), options.durable);
  }
  std::for_each(paths.begin() + (notes.empty() ? 0 : 1), paths.end(),
                [&](const std::string& path) { storage.remove(path); });
}

/// Whether a series began a save to the checkpoint's path after it was written, and is still at it.
bool is_about_to_be_overwritten(Storage& storage, const std::string& checkpoint) {
  const std::string lock = lock_path(marker_path(save_path_of(checkpoint)));
  const std::optional<FileStatus> taken = storage.status(lock);
  const std::optional<StoredCheckpoint> found = taken ? examine_checkpoint(storage, checkpoint) : std::nullopt;
  return taken && found && time_of(storage, *found) < time_of_lock(storage, *taken) && storage.is_locked(lock);
}

PathLock lock_for_notes(Storage& storage, const std::string& checkpoint) {
  return {storage, save_path_of(checkpoint), PathLock::Wait::kForAnyone};
}

}  // namespace

KeepNotes read_keep_notes(Storage& storage, const std::string& checkpoint, const IoOptions& io) try {
  for (const std::string& path : notes_paths(checkpoint)) {
    const std::optional<FileStatus> status = storage.status(path);
    if (!status) {
      continue;
    }
    if (status->size <= kMostKeepNotesBytes) {
      if (const std::optional<KeepNotes> notes = parse_keep_notes(read_file(storage, path, kMostKeepNotesBytes))) {
        return *notes;
      }
    }
    warn(io, fmt::format("{} is damaged, so {} counts as pinned until it is unpinned", path, checkpoint));
    return {.pinned = true};
  }
  return {};
} catch (const NotFoundError&) {
  return {};  // They have just been removed.
}

void refuse_to_overwrite_pin(Storage& storage, const std::string& checkpoint, const IoOptions& io) {
  if (read_keep_notes(storage, checkpoint, io).pinned && examine_checkpoint(storage, checkpoint)) {
    throw InvalidArgumentError(fmt::format("{} is pinned, so it cannot be overwritten; unpin it first", checkpoint));
  }
}

void add_keep_notes(Storage& storage, const std::string& checkpoint, const KeepNotes& notes,
                    const StateFileOptions& options) {
  if (!notes.empty()) {
    const PathLock lock = lock_for_notes(storage, checkpoint);
    change_keep_notes(storage, checkpoint, options, [&](KeepNotes& own) {
      own = {notes.metric, own.pinned || notes.pinned};
    });
  }
}

void forget_metric(Storage& storage, const std::string& checkpoint, const StateFileOptions& options) {
  const PathLock lock = lock_for_notes(storage, checkpoint);
  change_keep_notes(storage, checkpoint, options, [](KeepNotes& notes) { notes.metric.reset(); });
}

void set_pinned(Storage& storage, const std::string& checkpoint, bool pinned, const StateFileOptions& options) {
  const auto require_checkpoint = [&] {
    if (!examine_checkpoint(storage, checkpoint)) {
      throw NotFoundError(fmt::format("{}: there is no such checkpoint; retention may have deleted it", checkpoint));
    }
  };
  require_checkpoint();
  const PathLock lock = lock_for_notes(storage, checkpoint);
  require_checkpoint();
  change_keep_notes(storage, checkpoint, options, [&](KeepNotes& notes) { notes.pinned = pinned; });
  // series_save.h says why the markers go, and why only now.
  const std::string save_path = save_path_of(checkpoint);
  for (const FolderFile& file :
       pinned ? Inventory::around(storage, save_path).at(save_path).files : std::vector<FolderFile>()) {
    if (file.role == FileRole::kMarker) {
      storage.remove(file.path);
    }
  }
  if (options.durable) {
    storage.sync_folder(folder_of(checkpoint));
  }
  if (pinned && is_about_to_be_overwritten(storage, checkpoint)) {
    throw IoError(fmt::format("{}: a save that is running may overwrite it; pin it once that has ended", checkpoint),
                  EBUSY);
  }
}

}  // namespace tensorkeep::train
