#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>

#include "core/limits.h"
#include "core/text.h"
#include "engine/read/file_signatures.h"
#include "folder/checkpoint_files.h"
#include "folder/folder_state.h"
#include "folder/inventory.h"
#include "folder/removal.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/repair.h"
#include "tools/repair/leftovers.h"

namespace tensorkeep {
namespace {

constexpr std::string_view kTidiedStateFile = "checkpoint";

/// Works out what a folder's state file should say.
class StateRepair {
 public:
  StateRepair(Storage& storage, std::string folder)
      : storage_(storage),
        folder_(std::move(folder)),
        path_(join_path(folder_, kTidiedStateFile)),
        before_(storage_.status(path_)) {
    if (!before_) {
      // Only a numbered series is plainly a training run, and has a newest that needs no guess.
      const std::vector<std::string> whole = whole_checkpoints();
      if (!whole.empty() && is_one_series(whole) &&
          std::isdigit(static_cast<unsigned char>(prefix_of(whole[0]).back())) != 0) {
        reasons_.emplace_back("it is missing");
        list_newest_of(whole, "");
      }
    } else if (!before_->is_folder && sniff_file(storage_, path_) != FileContents::kV1Table) {
      examine(read_file(storage_, path_, limits::kStateFileBytes));
    }
  }

  /// Nothing if the file is right as it is.
  std::optional<TidyStep> step() const {
    if (reasons_.empty()) {
      return std::nullopt;
    }
    const std::string wrong = fmt::format("{}", fmt::join(reasons_, "; "));
    if (state_.model_checkpoint_path.empty()) {
      return TidyStep{TidyStep::Action::kKeep, path_, wrong + "; but no whole checkpoint is there for it to name"};
    }
    return TidyStep{TidyStep::Action::kRewrite, path_,
                    fmt::format("{}; the newest whole checkpoint is {}", wrong, quote(state_.model_checkpoint_path))};
  }

  void apply() const {
    const std::optional<FileStatus> now = storage_.status(path_);
    if (now.has_value() != before_.has_value() || (now && now->version != before_->version)) {
      throw IoError(path_ + ": a save changed it while it was being repaired; try again", EBUSY);
    }
    publish_side_file(
        storage_, path_, [&] { return format::print_state_file(state_); }, true);
  }

 private:
  void examine(const std::string& text) {
    std::optional<format::StateFile> resolved;
    try {
      resolved = read_folder_state(storage_, folder_, kTidiedStateFile);
    } catch (const CorruptError&) {
      reasons_.emplace_back("it cannot be parsed");
    }
    if (resolved) {
      keep_whole_entries(format::parse_state_file(text).state, resolved->state);
      if (text.starts_with("\xef\xbb\xbf") || text.find('\0') != std::string::npos) {
        reasons_.emplace_back("TensorFlow cannot read its encoding");
      }
      if (resolved->checksum == format::ChecksumLine::kBroken) {
        reasons_.emplace_back("it was edited after it was written");
      }
    }
    if (state_.model_checkpoint_path.empty()) {
      list_newest_of(whole_checkpoints(), text);
    }
  }

  /// `spelled` is as the file has it, and `resolved` has the same entries as they are opened.
  void keep_whole_entries(train::CheckpointState spelled, train::CheckpointState resolved) {
    std::vector<std::string>& paths = resolved.all_model_checkpoint_paths;
    std::vector<double>& times = resolved.all_model_checkpoint_timestamps;
    if (paths.empty() || paths.back() != resolved.model_checkpoint_path) {
      paths.push_back(resolved.model_checkpoint_path);
      spelled.all_model_checkpoint_paths.push_back(spelled.model_checkpoint_path);
      times.resize(times.empty() ? 0 : paths.size(), times.empty() ? 0 : times.back());
    }
    std::size_t dropped = 0;
    bool moved = false;
    for (std::size_t index = 0; index < paths.size(); ++index) {
      const std::string& entry = spelled.all_model_checkpoint_paths[index];
      // What lies on other storage cannot be judged from here.
      if ((!is_url(paths[index]) || is_url(folder_)) && !is_whole(paths[index])) {
        ++dropped;
        continue;
      }
      const std::string name = base_name(paths[index]);
      const bool is_beside = paths[index] == join_path(folder_, name);
      moved = moved || (is_beside && leads_elsewhere(entry, paths[index])) ||
              (index + 1 == paths.size() && is_beside && leads_elsewhere(spelled.model_checkpoint_path, paths[index]));
      add_entry(is_beside ? name : entry);
      if (!times.empty()) {
        state_.all_model_checkpoint_timestamps.push_back(times[index]);
      }
    }
    state_.last_preserved_timestamp = resolved.last_preserved_timestamp;
    if (dropped != 0) {
      reasons_.push_back(fmt::format("it names {} that {} gone or not whole", counted(dropped, "checkpoint"),
                                     dropped == 1 ? "is" : "are"));
    }
    if (moved) {
      reasons_.emplace_back("its paths lead to where the folder once was");
    }
  }

  /// Whether TensorFlow, which takes `entry` as it is spelled, would miss the checkpoint at `path`.
  bool leads_elsewhere(const std::string& entry, const std::string& path) const {
    const std::string literal = is_absolute(entry) ? entry : join_path(folder_, entry);
    return literal != path && (is_url(literal) != is_url(path) ||
                               resolved_checkpoint_path(storage_, literal) != resolved_checkpoint_path(storage_, path));
  }

  /// Retention deletes what a state file lists. So besides the newest, only those that `old_text` named come back: any
  /// other may have been spared on purpose.
  void list_newest_of(std::vector<std::string> whole, std::string_view old_text) {
    if (!is_one_series(whole)) {
      std::ranges::stable_sort(whole, {}, [&](const std::string& path) {
        return examine_checkpoint(storage_, path).value_or(Presence()).modified;
      });
    }
    state_ = {};
    for (const std::string& path : whole) {
      const std::string name = base_name(path);
      const auto was_named = [&](char before) { return old_text.find(before + name + '"') != std::string_view::npos; };
      if (&path == &whole.back() || was_named('"') || was_named('/')) {
        add_entry(name);
      }
    }
  }

  void add_entry(const std::string& entry) {
    state_.model_checkpoint_path = entry;
    state_.all_model_checkpoint_paths.push_back(entry);
  }

  bool is_whole(const std::string& path) const {
    const std::optional<Presence> found = examine_checkpoint(storage_, path);
    return found && found->complete();
  }

  std::vector<std::string> whole_checkpoints() const {
    std::vector<std::string> found = checkpoints_among(storage_, paths_in_folder(storage_, folder_));
    std::erase_if(found, [&](const std::string& path) { return path == path_ || !is_whole(path); });
    return found;
  }

  Storage& storage_;
  std::string folder_;
  std::string path_;
  std::optional<FileStatus> before_;
  /// With its paths as they are to be spelled.
  train::CheckpointState state_;
  std::vector<std::string> reasons_;
};

}  // namespace

std::string_view tidy_action_name(TidyStep::Action action) {
  constexpr std::array<std::string_view, 3> kNames = {"remove", "rewrite", "keep"};
  return kNames.at(static_cast<std::size_t>(action));
}

std::vector<TidyStep> tidy(std::string_view folder, const TidyOptions& options) {
  if (!(options.older_than_minutes >= 0)) {
    throw InvalidArgumentError(fmt::format("an age cannot be {} minutes", options.older_than_minutes));
  }
  const std::string path(folder);
  const std::shared_ptr<Storage> storage = storage_for(path, options.io);
  if (path.empty() || !is_folder(*storage, path)) {
    throw NotFoundError(fmt::format("'{}' is not a folder; tidy takes the folder that checkpoints are saved in", path));
  }
  Leftovers found = clear_leftovers(*storage, path, options);
  const StateRepair repair(*storage, path);
  if (std::optional<TidyStep> step = repair.step()) {
    if (step->action == TidyStep::Action::kRewrite && found.is_busy) {
      step->action = TidyStep::Action::kKeep;
      step->reason += "; but a save that may be running could be about to write it";
    } else if (step->action == TidyStep::Action::kRewrite && options.apply) {
      repair.apply();
    }
    found.steps.push_back(std::move(*step));
  }
  return std::move(found.steps);
}

}  // namespace tensorkeep
