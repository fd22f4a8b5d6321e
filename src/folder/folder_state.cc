#include "folder/folder_state.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "codec/state_file.h"
#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "folder/commit.h"
#include "folder/file_owner.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"

namespace tensorkeep {
namespace {

/// Where an entry of the state file in `folder` leads.
std::string open_entry(Storage& storage, std::string_view folder, std::string entry) {
  // Keras 2 records the empty prefix, whose index is `.index`, as its folder.
  if (entry == "." || entry.ends_with("/.")) {
    entry.pop_back();
  }
  const std::string name = entry.substr(entry.find_last_of("/\\") + 1);
  std::string as_recorded = is_absolute(entry) ? entry : join_path(folder, entry);
  std::string beside = folder.empty() && name.empty() ? "./" : join_path(folder, name);
  // A relative entry moves with its folder. But old versions recorded it relative to the working folder.
  const bool is_elsewhere = name != entry && (!has_checkpoint(storage, beside) ||
                                              (!is_absolute(entry) && has_checkpoint(storage, as_recorded)));
  return is_elsewhere ? as_recorded : beside;
}

StateEntry resolve_entry(Storage& storage, std::string_view folder, std::string spelled) {
  StateEntry entry{.spelled = std::move(spelled)};
  entry.path = entry.named = open_entry(storage, folder, entry.spelled);
  try {
    if (may_name_part_of_checkpoint(entry.named) && is_url(entry.named) == is_url(folder)) {
      entry.path = find_owner(storage, entry.named).value_or(Location{.path = entry.named}).path;
    }
  } catch (const NotFoundError&) {
    return entry;  // It is ambiguous, or has just gone. Whoever opens it is told.
  }
  return entry;
}

void parse_folder_state(Storage& storage, std::string_view folder, FolderState& state) {
  format::StateFile file = format::parse_state_file(state.text);
  const std::vector<double>& times = file.state.all_model_checkpoint_timestamps;
  state.newest = resolve_entry(storage, folder, file.state.model_checkpoint_path);
  for (std::string& spelled : file.state.all_model_checkpoint_paths) {
    state.listed.push_back(resolve_entry(storage, folder, std::move(spelled)));
    state.listed.back().time = times.empty() ? std::nullopt : std::optional(times[state.listed.size() - 1]);
  }
  state.save_names.insert(base_name(save_path_of(state.newest.path)));
  for (const StateEntry& entry : state.listed) {
    state.save_names.insert(base_name(save_path_of(entry.path)));
  }
  state.last_preserved = file.state.last_preserved_timestamp;
  const bool is_edited = file.checksum == format::ChecksumLine::kBroken;
  state.condition = is_edited ? FolderState::Condition::kEdited : FolderState::Condition::kSound;
  state.trouble = is_edited ? state.path + " was edited or damaged after it was written" : "";
}

/// Nothing if it is missing. Throws or warns of what is wrong with it.
std::optional<FolderState> read_usable_state(Storage& storage, std::string_view folder,
                                             const train::StateFileOptions& options) {
  FolderState state = read_folder_state(storage, folder, options.latest_filename);
  if (state.condition == FolderState::Condition::kMissing) {
    return std::nullopt;
  }
  if (!state.parses()) {
    throw CorruptError(state.trouble);
  }
  if (state.condition == FolderState::Condition::kEdited) {
    warn(options.io,
         fmt::format("{}; going by what it says now, the newest checkpoint is {}", state.trouble, state.newest.path));
  }
  return state;
}

/// The newest whole checkpoint of `state`, or else the newest of which anything is left, and what to say about that.
std::pair<std::optional<std::string>, std::string> choose_latest(Storage& storage, const FolderState& state) {
  std::optional<std::string> remnant;
  std::string trouble;
  const std::vector<StateEntry> entries = state.entries();
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    const std::optional<StoredCheckpoint> found = examine_checkpoint(storage, entry->path);
    if (found && found->complete()) {
      return {entry->path, trouble.empty() ? "" : fmt::format("{}; using {} instead", trouble, entry->path)};
    }
    if (trouble.empty()) {
      trouble = fmt::format("the newest checkpoint in the state file, {}, {}", entry->path,
                            found ? fmt::format("is not whole ({})", found->defect) : "is gone");
    }
    remnant = found && !remnant ? entry->path : remnant;
  }
  return {remnant, trouble + ", and no other that it lists is whole"};
}

/// The way from `folder` to `path`, both of them resolved.
std::string way_from_folder(std::string folder, const std::string& path) {
  std::string way;
  while (!path.starts_with(join_path(folder, ""))) {
    if (is_url(folder) || is_url(path) || folder == "/") {
      return path;
    }
    folder = folder_of(folder);
    way += "../";
  }
  return way + path.substr(join_path(folder, "").size());
}

/// Spells the paths of `state` as the file in `folder` is to record them.
void spell_state_entries(Storage& storage, const std::string& folder, const train::StateFileOptions& options,
                         train::CheckpointState& state) {
  const std::string home = storage.canonical(folder);
  const auto spell = [&](std::string& path) {
    const std::string relative =
        folder_of(path) == folder ? base_name(path) : way_from_folder(home, resolved_checkpoint_path(storage, path));
    if (relative == options.latest_filename && !is_file(storage, index_path_of(driver_of(Format::kV2), path))) {
      throw InvalidArgumentError(fmt::format("{}: a checkpoint cannot have the name of the state file", path));
    }
    if (options.save_relative_paths || !is_absolute(path)) {
      path = relative.empty() ? "." : relative;
    }
  };
  spell(state.model_checkpoint_path);
  std::ranges::for_each(state.all_model_checkpoint_paths, spell);
}

void check_state_times(const train::CheckpointState& state) {
  const std::vector<double>& times = state.all_model_checkpoint_timestamps;
  if (!times.empty() && times.size() != state.all_model_checkpoint_paths.size()) {
    throw InvalidArgumentError(fmt::format("a state file cannot have {} for {}", counted(times.size(), "timestamp"),
                                           counted(state.all_model_checkpoint_paths.size(), "checkpoint")));
  }
  const auto is_finite = [](double time) { return std::isfinite(time); };
  if (!std::ranges::all_of(times, is_finite) || !is_finite(state.last_preserved_timestamp)) {
    throw InvalidArgumentError("the timestamps of a state file must be finite");
  }
}

}  // namespace

std::string state_file_path(std::string_view folder, std::string_view latest_filename) {
  if (latest_filename.empty() || latest_filename.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
    throw InvalidArgumentError(
        fmt::format("latest_filename must be a file name with no folder in it, not {}", quote(latest_filename)));
  }
  return join_path(folder, latest_filename);
}

std::vector<StateEntry> FolderState::entries() const {
  std::vector<StateEntry> all = listed;
  const auto is_newest = [&](const StateEntry& entry) { return entry.path == newest.path; };
  const auto mention = std::ranges::find_if(all, is_newest);
  StateEntry last = newest;
  last.time = mention != all.end() ? mention->time : std::nullopt;
  std::erase_if(all, is_newest);
  if (parses()) {
    all.push_back(std::move(last));
  }
  return all;
}

bool FolderState::is_outdated(Storage& storage) const {
  const std::optional<FileStatus> now = storage.status(path);
  // A storage without versions cannot tell.
  return now && !now->is_folder ? now->version.empty() || now->version != version : condition != Condition::kMissing;
}

bool FolderState::is_overtaken(Storage& storage, int look) const {
  constexpr int kMostLooks = 1000;
  return look < kMostLooks && (!version.empty() || condition == Condition::kMissing) && is_outdated(storage);
}

void FolderState::require_replaceable() const {
  if (condition == Condition::kForeign) {
    throw InvalidArgumentError(trouble + ", and a save would replace it; move it away, or save to another folder");
  }
}

FolderState read_folder_state(Storage& storage, std::string_view folder, std::string_view latest_filename) {
  FolderState state{state_file_path(folder, latest_filename)};
  if (!is_file(storage, state.path)) {
    return state;
  }
  const std::unique_ptr<ReadableFile> file = storage.open(state.path);
  const std::uint64_t size = file->status().size;
  state.version = file->status().version;
  state.text = read_range(*file, 0, size <= limits::kStateFileBytes ? size : FileHead::kBytes);
  try {
    if (size > limits::kStateFileBytes) {
      throw CorruptError(
          fmt::format("its {} are past the limit of {}", size_text(size), size_text(limits::kStateFileBytes)));
    }
    parse_folder_state(storage, folder, state);
  } catch (const CorruptError& error) {
    const bool is_damaged = format::resembles_state_file(std::string_view(state.text).substr(0, FileHead::kBytes));
    state.condition = is_damaged ? FolderState::Condition::kDamaged : FolderState::Condition::kForeign;
    state.trouble = is_damaged ? fmt::format("{}: the state file cannot be read: {}", state.path, error.what())
                               : state.path + ": it is not a state file";
  }
  return state;
}

std::string state_file_text(Storage& storage, const std::string& path, train::CheckpointState state,
                            const train::StateFileOptions& options) {
  std::vector<std::string>& listed = state.all_model_checkpoint_paths;
  const auto is_bad = [&](const std::string& entry) {
    return entry.find('\0') != std::string::npos || (base_name(entry).empty() && !examine_checkpoint(storage, entry));
  };
  if (is_bad(state.model_checkpoint_path) || std::ranges::any_of(listed, is_bad)) {
    throw InvalidArgumentError(fmt::format("{}: each of its paths must name a checkpoint", path));
  }
  spell_state_entries(storage, folder_of(path), options, state);
  if (listed.empty() || listed.back() != state.model_checkpoint_path) {
    listed.push_back(state.model_checkpoint_path);
  }
  check_state_times(state);
  return format::print_state_file(state);
}

void publish_side_file(Storage& storage, const std::string& path,
                       const std::function<std::optional<std::string>()>& contents, bool durable,
                       const Inventory* listed) {
  std::optional<std::pair<PathLock, Inventory>> entered;
  std::optional<PathLock> lock;
  // On an object store a write is one step and leaves nothing, so there is nothing to clear and no need for a lock.
  if (storage.traits().is_file_system) {
    if (listed != nullptr) {
      lock.emplace(storage, path, PathLock::Wait::kForAnyone);
    } else {
      entered = enter_folder(
          storage, path, PathLock::Wait::kForAnyone, [&] { return Inventory::around(storage, path); }, durable);
    }
    PathSurvey pending{path};
    for (const FolderFile& file : (entered ? entered->second : *listed).at(path).files) {
      if (file.role == FileRole::kPending && base_name(file.target) == base_name(path)) {
        pending.loose.push_back({file, {}});
      }
    }
    sweep(storage, pending, {.holds_lock = true}, durable);
  }
  if (const std::optional<std::string> text = contents()) {
    publish_file(storage, path, *text, durable);
  }
}

std::string resolved_checkpoint_path(Storage& storage, const std::string& path) {
  return join_path(storage.canonical(folder_of(path)), base_name(path));
}

namespace train {

std::optional<CheckpointState> get_checkpoint_state(std::string_view folder, const StateFileOptions& options) {
  const std::optional<FolderState> file = read_usable_state(*storage_for(folder, options.io), folder, options);
  if (!file) {
    return std::nullopt;
  }
  CheckpointState state{.model_checkpoint_path = file->newest.path, .last_preserved_timestamp = file->last_preserved};
  for (const StateEntry& entry : file->listed) {
    state.all_model_checkpoint_paths.push_back(entry.path);
    if (entry.time) {
      state.all_model_checkpoint_timestamps.push_back(*entry.time);
    }
  }
  return state;
}

std::optional<std::string> latest_checkpoint(std::string_view folder, const StateFileOptions& options) {
  const std::shared_ptr<Storage> storage = storage_for(folder, options.io);
  for (int look = 1;; ++look) {
    const std::optional<FolderState> state = read_usable_state(*storage, folder, options);
    if (!state) {
      return std::nullopt;
    }
    auto [path, trouble] = choose_latest(*storage, *state);
    if (trouble.empty()) {
      return std::move(path);
    }
    if (!state->is_overtaken(*storage, look)) {
      warn(options.io, trouble);
      return std::move(path);
    }
  }
}

void update_checkpoint_state(std::string_view folder, CheckpointState state, const StateFileOptions& options) {
  const std::shared_ptr<Storage> storage = storage_for(folder, options.io);
  const std::string path = state_file_path(folder, options.latest_filename);
  std::string text = state_file_text(*storage, path, std::move(state), options);
  const auto contents = [&] {
    read_folder_state(*storage, folder, options.latest_filename).require_replaceable();
    return std::move(text);
  };
  publish_side_file(*storage, path, contents, options.durable);
}

}  // namespace train
}  // namespace tensorkeep
