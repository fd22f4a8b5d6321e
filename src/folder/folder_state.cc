#include "folder/folder_state.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/errors.h"
#include "core/limits.h"
#include "core/text.h"
#include "folder/checkpoint_files.h"
#include "folder/removal.h"
#include "formats/file_names.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

/// Turns the entries of one state file into paths that can be opened.
class StateEntryResolver {
 public:
  StateEntryResolver(Storage& storage, std::string_view folder) : storage_(storage), folder_(folder) {}

  std::string resolve(const std::string& entry) {
    std::string as_recorded = is_absolute(entry) ? entry : join_path(folder_, entry);
    const std::string name = entry.substr(entry.find_last_of("/\\") + 1);
    if (name == entry || !is_beside(name)) {
      return as_recorded;
    }
    // A relative entry moves with its folder. But old versions recorded it relative to the working folder.
    const bool leads_somewhere = !is_absolute(entry) && examine_checkpoint(storage_, as_recorded);
    return leads_somewhere ? as_recorded : join_path(folder_, name);
  }

 private:
  bool is_beside(const std::string& name) {
    if (!names_) {
      const std::vector<std::string> listed = storage_.list(folder_);
      names_.emplace(listed.begin(), listed.end());
    }
    const std::optional<ShardName> pattern = parse_v1_pattern(name);
    return names_->contains(index_path(name)) ||
           (names_->contains(name) && is_file(storage_, join_path(folder_, name))) ||
           (pattern && names_->contains(v1_shard_path(pattern->prefix, 0, pattern->count)));
  }

  Storage& storage_;
  std::string folder_;
  std::optional<std::set<std::string>> names_;
};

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
    if (relative == options.latest_filename && !is_file(storage, index_path(path))) {
      throw InvalidArgumentError(fmt::format("{}: a checkpoint cannot have the name of the state file", path));
    }
    if (options.save_relative_paths || !is_absolute(path)) {
      path = relative;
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

std::optional<format::StateFile> read_folder_state(Storage& storage, std::string_view folder,
                                                   std::string_view latest_filename) {
  const std::string path = state_file_path(folder, latest_filename);
  if (!is_file(storage, path)) {
    return std::nullopt;
  }
  const std::string text = read_file(storage, path, limits::kStateFileBytes);
  format::StateFile file = with_context([&] { return path + ": the state file cannot be read"; },
                                        [&] { return format::parse_state_file(text); });
  StateEntryResolver resolver(storage, folder);
  file.state.model_checkpoint_path = resolver.resolve(file.state.model_checkpoint_path);
  for (std::string& entry : file.state.all_model_checkpoint_paths) {
    entry = resolver.resolve(entry);
  }
  return file;
}

std::string state_file_text(Storage& storage, const std::string& path, train::CheckpointState state,
                            const train::StateFileOptions& options) {
  std::vector<std::string>& listed = state.all_model_checkpoint_paths;
  const auto is_bad = [](const std::string& entry) {
    return base_name(entry).empty() || entry.find('\0') != std::string::npos;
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

std::string resolved_checkpoint_path(Storage& storage, const std::string& path) {
  return join_path(storage.canonical(folder_of(path)), base_name(path));
}

namespace train {

std::optional<CheckpointState> get_checkpoint_state(std::string_view folder, const StateFileOptions& options) {
  std::optional<format::StateFile> file =
      read_folder_state(*storage_for(folder, options.io), folder, options.latest_filename);
  if (!file) {
    return std::nullopt;
  }
  if (file->checksum == format::ChecksumLine::kBroken) {
    warn(options.io, fmt::format("{} was edited or damaged after it was written; going by what it says now, the newest "
                                 "checkpoint is {}",
                                 state_file_path(folder, options.latest_filename), file->state.model_checkpoint_path));
  }
  return std::move(file->state);
}

std::optional<std::string> latest_checkpoint(std::string_view folder, const StateFileOptions& options) {
  std::optional<CheckpointState> state = get_checkpoint_state(folder, options);
  if (!state) {
    return std::nullopt;
  }
  const std::shared_ptr<Storage> storage = storage_for(folder, options.io);
  const std::string& newest = state->model_checkpoint_path;
  const std::optional<Presence> found = examine_checkpoint(*storage, newest);
  if (found && found->complete()) {
    return newest;
  }
  const std::string trouble = fmt::format("the newest checkpoint in the state file, {}, {}", newest,
                                          found ? fmt::format("is not whole ({})", found->defect) : "is gone");
  std::optional<std::string> remnant = found ? std::optional(newest) : std::nullopt;
  const std::vector<std::string>& listed = state->all_model_checkpoint_paths;
  for (auto path = listed.rbegin(); path != listed.rend(); ++path) {
    const std::optional<Presence> older = *path == newest ? std::nullopt : examine_checkpoint(*storage, *path);
    if (older && older->complete()) {
      warn(options.io, fmt::format("{}; using {} instead", trouble, *path));
      return *path;
    }
    if (older && !remnant) {
      remnant = *path;
    }
  }
  warn(options.io, trouble + ", and no other that it lists is whole");
  return remnant;
}

void update_checkpoint_state(std::string_view folder, CheckpointState state, const StateFileOptions& options) {
  const std::shared_ptr<Storage> storage = storage_for(folder, options.io);
  const std::string path = state_file_path(folder, options.latest_filename);
  std::string text = state_file_text(*storage, path, std::move(state), options);
  publish_side_file(
      *storage, path, [&] { return std::move(text); }, options.durable);
}

}  // namespace train
}  // namespace tensorkeep
