#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <set>

#include "codec/state_file.h"
#include "core/text.h"
#include "folder/folder_state.h"
#include "formats/table.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/error.h"
#include "tensorkeep/repair.h"
#include "tools/repair/leftovers.h"

namespace tensorkeep {
namespace {

/// Works out what a folder's state file should say.
class StateRepair {
 public:
  explicit StateRepair(const Inventory& inventory)
      : inventory_(inventory),
        storage_(inventory.storage()),
        folder_(inventory.folder()),
        old_(read_folder_state(storage_, folder_)) {
    using Condition = FolderState::Condition;
    if (old_.condition == Condition::kForeign || is_folder(storage_, old_.path)) {
      return;
    }
    whole_ = whole_checkpoints();
    if (old_.parses()) {
      keep_whole_entries();
    }
    if (old_.condition == Condition::kEdited) {
      reasons_.emplace_back("it was edited after it was written");
    } else if (old_.condition == Condition::kDamaged) {
      reasons_.emplace_back("it cannot be parsed");
    } else if (old_.condition == Condition::kMissing && is_training_run()) {
      reasons_.emplace_back("it is missing");
    }
    if (state_.model_checkpoint_path.empty() && !reasons_.empty()) {
      list_newest();
    }
  }

  /// Nothing if the file is right as it is, or if a save has replaced it since it was read.
  std::optional<TidyStep> step() const {
    if (reasons_.empty() || old_.is_overtaken(storage_, 1)) {
      return std::nullopt;
    }
    const std::string wrong = fmt::format("{}", fmt::join(reasons_, "; "));
    if (state_.model_checkpoint_path.empty()) {
      return TidyStep{TidyStep::Action::kKeep, old_.path, wrong + "; but no whole checkpoint is there for it to name"};
    }
    return TidyStep{TidyStep::Action::kRewrite, old_.path,
                    fmt::format("{}; the newest whole checkpoint is {}", wrong, quote(state_.model_checkpoint_path))};
  }

  /// Returns false, and changes nothing, if a save has replaced the file.
  bool apply() const {
    bool is_current = false;
    const auto contents = [&]() -> std::optional<std::string> {
      is_current = !old_.is_overtaken(storage_, 1);
      return is_current ? std::optional(format::print_state_file(state_)) : std::nullopt;
    };
    publish_side_file(storage_, old_.path, contents, true, &inventory_);
    return is_current;
  }

  /// The whole checkpoints that the file does not list, and so that no retention will ever delete.
  std::vector<std::string> unlisted() const {
    std::vector<std::string> paths =
        state_.model_checkpoint_path.empty() || old_.is_overtaken(storage_, 1) ? std::vector<std::string>() : whole_;
    std::erase_if(paths, [&](const std::string& path) { return listed_.contains(base_name(path)); });
    return paths;
  }

 private:
  /// Only a numbered series is plainly a training run, and has a newest that needs no guess.
  bool is_training_run() const {
    return is_one_series(whole_) &&
           (whole_.size() > 1 ||
            (whole_.size() == 1 && std::isdigit(static_cast<unsigned char>(save_path_of(whole_[0]).back())) != 0));
  }

  void keep_whole_entries() {
    std::size_t dropped = 0;
    bool moved = false;
    const std::vector<StateEntry> entries = old_.entries();
    const bool has_times = !old_.listed.empty() && old_.listed[0].time;
    for (const StateEntry& entry : entries) {
      // What lies on other storage cannot be judged from here.
      if ((!is_url(entry.path) || is_url(folder_)) &&
          !train::checkpoint_exists(entry.path, {.storage = {std::shared_ptr<Storage>(), &storage_}})) {
        ++dropped;
        continue;
      }
      // TensorFlow must find the newest. Any other stays as it is named, or retention would take charge of it.
      const std::string& path = &entry == &entries.back() ? entry.path : entry.named;
      const bool is_beside = path == join_path(folder_, base_name(path));
      moved = moved || (is_beside && leads_elsewhere(entry.spelled, path));
      add_entry(is_beside ? base_name(path) : entry.spelled);
      listed_.insert(base_name(entry.path));
      if (has_times) {
        state_.all_model_checkpoint_timestamps.push_back(entry.time.value_or(0));
      }
    }
    state_.last_preserved_timestamp = old_.last_preserved;
    if (dropped != 0) {
      reasons_.push_back(fmt::format("it names {} that {} gone or not whole", counted(dropped, "checkpoint"),
                                     dropped == 1 ? "is" : "are"));
    }
    if (moved) {
      reasons_.emplace_back("its paths lead to where the folder once was, or to single files of a checkpoint");
    }
    if (old_.text.starts_with("\xef\xbb\xbf")) {
      reasons_.emplace_back("TensorFlow cannot read its encoding");
    }
  }

  /// Whether TensorFlow, which takes `entry` as it is spelled, would miss the checkpoint at `path`.
  bool leads_elsewhere(const std::string& entry, const std::string& path) const {
    const std::string literal = is_absolute(entry) ? entry : join_path(folder_, entry == "." ? "" : entry);
    return literal != path && (is_url(literal) != is_url(path) ||
                               resolved_checkpoint_path(storage_, literal) != resolved_checkpoint_path(storage_, path));
  }

  /// Retention deletes what a state file lists. So besides the newest, only those that the old text named come back:
  /// any other may have been preserved on purpose.
  void list_newest() {
    std::vector<std::string> ordered = whole_;
    if (!is_one_series(ordered)) {
      std::map<std::string, double> times;
      for (const std::string& path : ordered) {
        const std::optional<StoredCheckpoint> found = examine_checkpoint(storage_, path);
        times[path] = found ? time_of(storage_, *found) : 0;
      }
      std::ranges::stable_sort(ordered, {}, [&](const std::string& path) { return times[path]; });
    }
    std::set<std::string> named;
    for (const std::string_view part : split_at(old_.text, '"')) {
      named.insert(base_name(part));
    }
    state_ = {};
    for (const std::string& path : ordered) {
      if (&path == &ordered.back() || named.contains(base_name(path))) {
        add_entry(base_name(path));
        listed_.insert(base_name(path));
      }
    }
  }

  void add_entry(const std::string& entry) {
    state_.model_checkpoint_path = entry.empty() ? "." : entry;
    state_.all_model_checkpoint_paths.push_back(state_.model_checkpoint_path);
  }

  std::vector<std::string> whole_checkpoints() const {
    std::vector<std::string> paths;
    for (Location& location : inventory_.checkpoints()) {
      const std::optional<StoredCheckpoint> found =
          driver_of(location.format).is_tensorflows ? examine_checkpoint(storage_, location.path) : std::nullopt;
      if (found && found->complete()) {
        paths.push_back(std::move(location.path));
      }
    }
    return paths;
  }

  const Inventory& inventory_;
  Storage& storage_;
  std::string folder_;
  FolderState old_;
  std::vector<std::string> whole_;
  /// With its paths as they are to be spelled, and the base names of the checkpoints that they mean.
  train::CheckpointState state_;
  std::set<std::string> listed_;
  std::vector<std::string> reasons_;
};

}  // namespace

std::string_view tidy_action_name(TidyStep::Action action) {
  constexpr std::array<std::string_view, 4> kNames = {"remove", "rewrite", "keep", "finish"};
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
  Leftovers found = clear_leftovers(storage, path, options);
  const StateRepair repair(found.inventory);
  for (const std::string& unlisted : found.is_busy ? std::vector<std::string>() : repair.unlisted()) {
    found.steps.push_back(
        {TidyStep::Action::kKeep, unlisted,
         found.inventory.has(marker_path(save_path_of(unlisted))) &&
                 is_file(*storage, marker_path(save_path_of(unlisted)))
             ? "a whole checkpoint that a save or a deletion left unlisted; the run's next save deletes it"
             : "a whole checkpoint that the state file does not list, so no retention deletes it"});
  }
  if (std::optional<TidyStep> step = repair.step()) {
    if (step->action == TidyStep::Action::kRewrite && (found.is_busy || (options.apply && !repair.apply()))) {
      step->action = TidyStep::Action::kKeep;
      step->reason += "; but a save that may be running could be about to write it";
    }
    found.steps.push_back(std::move(*step));
  }
  return std::move(found.steps);
}

}  // namespace tensorkeep
