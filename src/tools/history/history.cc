#include "tensorkeep/history.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>

#include "core/errors.h"
#include "folder/folder_state.h"
#include "folder/keep_notes.h"
#include "folder/locate.h"
#include "folder/missing_checkpoint.h"
#include "objects/object_tensors.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"
#include "tools/common/python_json.h"
#include "tools/common/tool_input.h"
#include "tools/history/history_page.h"
#include "tools/history/series_names.h"
#include "tools/history/weight_history.h"

namespace tensorkeep {
namespace {

/// The metadata of a save as one line of JSON in ASCII, whatever the file holds.
std::string read_save_metadata(const Reader& reader) {
  const TensorInfo* stored = reader.find(train::kMetadataKey);
  if (stored == nullptr) {
    return "";
  }
  if (stored->dtype == DType::kString && stored->shape.empty()) {
    if (const auto parsed = parse_python_json(reader.read(train::kMetadataKey).values<std::string>()[0])) {
      return parsed->dump(-1, ' ', true);
    }
  }
  throw CorruptError(fmt::format("{}: its metadata is not JSON, or is nested too deeply", reader.path()));
}

/// Lists the checkpoints of one folder.
class RunLister {
 public:
  RunLister(Storage& storage, const std::string& folder, const IoOptions& io)
      : storage_(storage), io_(io), inventory_(storage, folder) {
    const FolderState state = read_folder_state(storage, folder);
    if (state.condition == FolderState::Condition::kDamaged) {
      warn(io, state.trouble + "; times and order are taken from the files");
    }
    for (const StateEntry& entry : state.parses() ? state.entries() : std::vector<StateEntry>()) {
      recorded_.emplace(base_name(entry.path), Record{recorded_.size(), entry.time.value_or(0)});
    }
  }

  std::vector<HistoryEntry> run() {
    std::vector<HistoryEntry> entries;
    for (const Location& location : inventory_.checkpoints()) {
      if (std::optional<HistoryEntry> entry = describe(location.path)) {
        entries.push_back(std::move(*entry));
      }
    }
    count_shared_bytes(entries);
    // A copy changes the times of files, so steps come first.
    if (std::ranges::all_of(entries, [](const HistoryEntry& entry) { return entry.step.has_value(); })) {
      std::ranges::stable_sort(entries, {},
                               [](const HistoryEntry& entry) { return std::pair(entry.step, entry.time); });
    } else {
      std::ranges::stable_sort(entries, {}, &HistoryEntry::time);
    }
    follow_state_file(entries);
    return entries;
  }

 private:
  struct Record {
    std::size_t position = 0;
    /// 0 if it gives none.
    double time = 0;
  };

  /// Nothing if a running save has just deleted it.
  std::optional<HistoryEntry> describe(const std::string& path) {
    const std::optional<StoredCheckpoint> stored = examine_checkpoint(storage_, path);
    if (!stored) {
      return std::nullopt;
    }
    const auto record = recorded_.find(base_name(path));
    const double time = record == recorded_.end() ? 0 : record->second.time;
    HistoryEntry entry{path, step_of(path), time > 0 ? time : time_of(storage_, *stored)};
    std::set<std::string> files(stored->shards.begin(), stored->shards.end());
    files.insert(stored->commit_point);
    for (const std::string& file : files) {
      const std::uint64_t size = storage_.status(file).value_or(FileStatus()).size;
      entry.bytes += size;
      if (const std::string place = storage_.stored_at(file); !place.empty()) {
        users_[place][path] += size;
      }
    }
    const train::KeepNotes notes = train::read_keep_notes(storage_, path, io_);
    entry.metric = notes.metric;
    entry.pinned = notes.pinned;
    if (!stored->complete()) {
      warn(io_, fmt::format("{} is not whole: {}", path, stored->defect));
      return entry;
    }
    try {
      entry.metadata = read_save_metadata(open_for_tool(path, io_));
    } catch (const Error& error) {
      warn(io_, error.what());
    }
    return entry;
  }

  void count_shared_bytes(std::vector<HistoryEntry>& entries) const {
    std::map<std::string, std::uint64_t> shared;
    for (const auto& [place, users] : users_) {
      for (const auto& [path, size] : users) {
        shared[path] += users.size() > 1 ? size : 0;
      }
    }
    for (HistoryEntry& entry : entries) {
      entry.shared_bytes = shared[entry.path];
    }
  }

  /// A run that went back to an earlier checkpoint saves lower steps later, which only its state file tells. Those that
  /// it lists take their places among themselves in its order.
  void follow_state_file(std::vector<HistoryEntry>& entries) const {
    std::vector<HistoryEntry*> places;
    std::map<std::size_t, HistoryEntry> in_order;
    for (HistoryEntry& entry : entries) {
      if (const auto record = recorded_.find(base_name(entry.path)); record != recorded_.end()) {
        places.push_back(&entry);
        in_order.emplace(record->second.position, std::move(entry));
      }
    }
    auto place = places.begin();
    for (auto& [position, entry] : in_order) {
      **place++ = std::move(entry);
    }
  }

  Storage& storage_;
  const IoOptions& io_;
  Inventory inventory_;
  /// What the state file says, by the name of each checkpoint.
  std::map<std::string, Record> recorded_;
  /// By Storage::stored_at, the checkpoints that have a file there, and its size.
  std::map<std::string, std::map<std::string, std::uint64_t>> users_;
};

void check_page_destination(Storage& storage, const HistoryOptions& options) {
  const std::optional<FileStatus> status = storage.status(options.html);
  if (options.html.ends_with('/') || (status && status->is_folder)) {
    throw InvalidArgumentError(fmt::format("{}: it is a folder; name a file for the page", options.html));
  }
  const bool is_in_the_way =
      status && status->size > 0 &&
      read_range(*storage.open(options.html), 0, std::min<std::uint64_t>(status->size, kHistoryPageOpening.size())) !=
          kHistoryPageOpening;
  if (is_in_the_way && !options.force) {
    throw IoError(fmt::format("{} already exists; to overwrite it, give --force (in Python, force=True)", options.html),
                  EEXIST);
  }
}

std::string set_pin(std::string_view path, bool pinned, const IoOptions& io) {
  const std::shared_ptr<Storage> storage = storage_for(path, io);
  std::string found = locate(*storage, path, io).path;
  train::set_pinned(*storage, found, pinned, {.io = io});
  return found;
}

}  // namespace

std::vector<HistoryEntry> history(std::string_view folder, const HistoryOptions& options) {
  const std::shared_ptr<Storage> storage = storage_for(folder, options.io);
  std::string run(folder);
  run.erase(std::min(run.size(), std::max<std::size_t>(run.find_last_not_of('/') + 1, 1)));
  if (storage->traits().is_file_system && !is_folder(*storage, run)) {
    const bool is_checkpoint = examine_checkpoint(*storage, run).has_value();
    throw NotFoundError(fmt::format("{}: there is no such training folder{}", run,
                                    is_checkpoint ? "; give the folder that this checkpoint is in" : ""));
  }
  const std::shared_ptr<Storage> page_storage = options.html.empty() ? nullptr : storage_for(options.html, options.io);
  if (page_storage) {
    check_page_destination(*page_storage, options);
  }
  std::vector<HistoryEntry> entries = RunLister(*storage, run, options.io).run();
  if (entries.empty()) {
    throw NotFoundError(explain_empty_folder(*storage, run));
  }
  std::map<std::string, std::vector<HistoryEntry*>> all_series;
  for (std::size_t index = 0; (options.statistics || page_storage) && index < entries.size(); ++index) {
    all_series[series_of(entries[index].path)].push_back(&entries[index]);
  }
  for (const auto& [name, series] : all_series) {
    measure_series(series, options.io);
  }
  if (page_storage) {
    const std::string page = make_history_page(run, entries, options.io);
    make_folders(*page_storage, folder_of(options.html), true);
    publish_file(*page_storage, options.html, page, true);
  }
  return entries;
}

std::string pin(std::string_view path, const IoOptions& io) { return set_pin(path, true, io); }

std::string unpin(std::string_view path, const IoOptions& io) { return set_pin(path, false, io); }

}  // namespace tensorkeep
