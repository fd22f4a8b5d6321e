#include "tensorkeep/saver.h"

#include <fmt/core.h>

#include <filesystem>

#include "core/errors.h"
#include "core/text.h"
#include "folder/folder_state.h"
#include "saver/saver_plan.h"
#include "series/series.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep::train {
namespace {

Retention saver_retention(const SaverOptions& options) {
  const double hours = options.keep_checkpoint_every_n_hours;
  // TensorFlow 1.10 and older cannot read a state file with times, so it gets them only if they matter.
  return Retention(
      {.max_to_keep = options.max_to_keep == 0 ? std::nullopt : std::optional<std::size_t>(options.max_to_keep),
       .preserve_every_hours = hours,
       .preserving = PreservingRule::kFirstOfPeriod,
       .records_times = options.max_to_keep != 0 && hours > 0 && hours < SaverOptions().keep_checkpoint_every_n_hours,
       .clock = options.clock});
}

/// Nothing if there is no checkpoint at `path`.
std::optional<double> time_of_save(const std::string& path, const IoOptions& io) {
  const std::shared_ptr<Storage> storage = storage_for(path, io);
  const std::optional<StoredCheckpoint> found = examine_checkpoint(*storage, path);
  return found ? std::optional(time_of(*storage, *found)) : std::nullopt;
}

void check_save_target(Storage& storage, const std::string& path, const std::string& prefix, const SaverOptions& saver,
                       const SaverSaveOptions& save) {
  const std::string folder = folder_of(prefix);
  state_file_path(folder, save.latest_filename);
  if (!saver.sharded && base_name(prefix) == save.latest_filename) {
    throw InvalidArgumentError(fmt::format(
        "{}: the checkpoint and the state file would have one name; change the path or latest_filename", prefix));
  }
  const std::string meta = fmt::format("{}.{}", prefix, save.meta_graph_suffix);
  if (save.meta_graph_suffix.find('/') != std::string::npos || parse_file_name(meta).role != FileRole::kPlain ||
      (save.write_meta_graph && save.meta_graph_suffix.empty())) {
    throw InvalidArgumentError(fmt::format("meta_graph_suffix cannot be {}", quote(save.meta_graph_suffix)));
  }
  if (storage.traits().is_file_system && !is_folder(storage, folder)) {
    throw InvalidArgumentError(fmt::format("{}: its folder, {}, does not exist", path, folder));
  }
}

}  // namespace

struct Saver::State {
  /// With their defaults filled in.
  SaverOptions options;
  Retention retention;
  std::shared_ptr<const VarList> deferred_list{};
  std::optional<SaverOps> ops{};
  /// The state file and the series of the last save, whose checkpoints need no adopting.
  std::pair<std::string, std::string> adopted{};
  /// The caller has said which checkpoints there are, so the next save does not ask the state file.
  bool list_is_given = false;
  /// What the relative paths on the list are relative to.
  std::string working_folder{};

  /// Keeps the list on the same files if the process has moved to another folder.
  void follow_working_folder() {
    std::error_code folder_is_gone;
    std::string now = options.io.storage ? "" : std::filesystem::current_path(folder_is_gone).string();
    if (now == working_folder) {
      return;
    }
    for (KeptCheckpoint& entry : retention.kept) {
      entry.path = is_absolute(entry.path) ? entry.path : join_path(working_folder, entry.path);
    }
    working_folder = std::move(now);
    adopted = {};
  }

  void replace_list(std::vector<KeptCheckpoint> kept) {
    follow_working_folder();
    retention.kept = std::move(kept);
    list_is_given = true;
  }

  /// Puts what the state file lists of the series before the Saver's own, and carries its hourly rule on.
  void adopt(Series& series, Retention& next) const {
    const FolderState& state = series.state();
    const double now = next.rules.clock();
    if (next.rules.records_times && state.last_preserved != 0) {
      next.last_preserved = std::min(now, state.last_preserved);
    }
    if (list_is_given) {
      return;
    }
    if (state.condition == FolderState::Condition::kDamaged) {
      warn(options.io, state.trouble + "; it is replaced, and the checkpoints that it listed are left alone");
    } else if (state.condition == FolderState::Condition::kEdited) {
      warn(options.io, state.trouble);
    }
    std::vector<KeptCheckpoint> listed = series.own_entries(state);
    for (KeptCheckpoint& entry : listed) {
      entry.time = std::min(now, entry.time != 0 ? entry.time : time_of_save(entry.path, options.io).value_or(0));
    }
    next.kept.insert(next.kept.begin(), listed.begin(), listed.end());
  }

  std::string save(Series series, const SeriesRequest& request, const std::function<std::string()>& write) {
    if (options.max_to_keep == 0) {
      // It starts each time from an empty list, so only the newest of the series is on record.
      Retention none = saver_retention(options);
      return series.save(request, none, write);
    }
    follow_working_folder();
    const SeriesOptions& where = series.options();
    std::pair<std::string, std::string> place(state_file_path(where.folder, where.state_file.latest_filename),
                                              where.name);
    Retention next = retention;
    const auto write_and_adopt = [&] {
      std::string written = write();
      // A failure may come after the state file has changed, so then the next save reads it again.
      if (std::exchange(adopted, {}) != place) {
        adopt(series, next);
      }
      return written;
    };
    std::string saved = series.save(request, next, write_and_adopt);
    retention = std::move(next);
    adopted = std::move(place);
    list_is_given = false;
    return saved;
  }
};

Saver::Saver(std::unique_ptr<State> state) : state_(std::move(state)) {}

Saver::Saver(const VarList& var_list, SaverOptions options) : Saver(deferred(nullptr, std::move(options))) {
  rebind(var_list);
}

Saver Saver::deferred(std::shared_ptr<const VarList> var_list, SaverOptions options) {
  options = with_defaults(std::move(options));
  Retention retention = saver_retention(options);
  return Saver(std::make_unique<State>(State{std::move(options), std::move(retention), std::move(var_list)}));
}

Saver::~Saver() = default;
Saver::Saver(Saver&&) noexcept = default;
Saver& Saver::operator=(Saver&&) noexcept = default;

void Saver::build() {
  if (!state_->ops) {
    const VarList none;
    rebind(state_->deferred_list ? *state_->deferred_list : none);
  }
}

void Saver::rebind(const VarList& var_list) {
  const bool is_first = !state_->ops;
  state_->ops = SaverOps(var_list, state_->options);
  if (is_first) {
    // The hours until a checkpoint is preserved count from now.
    state_->retention.last_preserved = state_->retention.rules.clock();
  }
}

const SaverOps& Saver::ops() const {
  if (!state_->ops) {
    throw InvalidArgumentError("this Saver was deferred: call build() first");
  }
  return *state_->ops;
}

std::optional<std::string> Saver::save(std::string_view path, const SaverSaveOptions& options) {
  const SaverOps& built = ops();
  const SaverOptions& own = state_->options;
  const std::string series_path(path);
  std::string prefix = options.global_step
                           ? fmt::format("{}-{:0{}}", path, *options.global_step, own.pad_step_number ? 8 : 1)
                           : series_path;
  if (built.empty()) {
    return std::nullopt;
  }
  const std::shared_ptr<Storage> storage = storage_for(prefix, own.io);
  check_save_target(*storage, series_path, prefix, own, options);
  if (options.write_meta_graph) {
    with_context([&] { return prefix; },
                 [&] { format::check_meta_graph(built.saver_def(), built.plan_->graph_variables(nullptr)); });
  }

  std::string saved;
  const auto write = [&] {
    saved = built.save(prefix);
    if (options.write_meta_graph) {
      const Reader written = Reader::open(saved, {own.io});
      std::string meta =
          format::encode_meta_graph(built.saver_def(), built.plan_->graph_variables(&written), own.filename);
      publish_side_file(
          *storage, fmt::format("{}.{}", prefix, options.meta_graph_suffix), [&] { return meta; }, own.durable);
    }
    return saved;
  };
  try {
    if (!options.write_state) {
      return write();
    }
    const StateFileOptions file{own.io, options.latest_filename, own.save_relative_paths, own.durable};
    return state_->save(Series({folder_of(prefix), base_name(series_path), file, options.meta_graph_suffix}),
                        {.prefix = prefix, .needs_empty_path = own.sharded && own.write_version == 1}, write);
  } catch (const Error& error) {
    if (saved.empty()) {
      throw;
    }
    rethrow_as(error,
               fmt::format("{}: the checkpoint is in place, but not all that goes with it: {}", saved, error.what()));
  }
}

std::vector<std::string> Saver::last_checkpoints() const {
  std::vector<std::string> paths;
  for (const KeptCheckpoint& kept : state_->retention.kept) {
    paths.push_back(kept.path);
  }
  return paths;
}

void Saver::recover_last_checkpoints(std::span<const std::string> paths) {
  std::vector<KeptCheckpoint> kept;
  for (const std::string& path : paths) {
    if (const std::optional<double> time = time_of_save(path, state_->options.io)) {
      kept.push_back({path, *time});
    }
  }
  state_->replace_list(std::move(kept));
}

void Saver::set_last_checkpoints_with_time(std::span<const std::pair<std::string, double>> checkpoints) {
  std::vector<KeptCheckpoint> kept;
  for (const auto& [path, time] : checkpoints) {
    kept.push_back({path, time});
  }
  state_->replace_list(std::move(kept));
}

}  // namespace tensorkeep::train
