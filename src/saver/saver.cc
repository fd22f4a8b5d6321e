#include "tensorkeep/saver.h"

#include <fmt/core.h>

#include <filesystem>

#include "core/errors.h"
#include "core/text.h"
#include "folder/checkpoint_files.h"
#include "folder/folder_state.h"
#include "folder/removal.h"
#include "formats/file_names.h"
#include "saver/saver_plan.h"
#include "series/retention.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep::train {
namespace {

Retention saver_retention(const SaverOptions& options) {
  return Retention(
      {.max_to_keep = options.max_to_keep == 0 ? std::nullopt : std::optional<std::size_t>(options.max_to_keep),
       .spare_every_hours = options.keep_checkpoint_every_n_hours,
       .sparing = SparingRule::kPastDeadline,
       .clock = options.clock});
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
  if (save.meta_graph_suffix.find('/') != std::string::npos || meta == index_path(prefix) || parse_data_path(meta) ||
      (save.write_meta_graph && save.meta_graph_suffix.empty())) {
    throw InvalidArgumentError(fmt::format("meta_graph_suffix cannot be {}", quote(save.meta_graph_suffix)));
  }
  if (storage.traits().is_file_system && !is_folder(storage, folder)) {
    throw InvalidArgumentError(fmt::format("{}: its folder, {}, does not exist", path, folder));
  }
}

}  // namespace

struct Saver::State {
  /// Settled.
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
    std::vector<KeptCheckpoint> kept = retention.kept();
    for (KeptCheckpoint& entry : kept) {
      entry.path = is_absolute(entry.path) ? entry.path : join_path(working_folder, entry.path);
    }
    retention.set_kept(std::move(kept));
    working_folder = std::move(now);
    adopted = {};
  }

  void replace_list(std::vector<KeptCheckpoint> kept) {
    follow_working_folder();
    retention.set_kept(std::move(kept));
    list_is_given = true;
  }

  void record(SeriesSave& save, const std::string& saved) {
    if (options.max_to_keep == 0) {
      // It starts each time from an empty list, so only the newest of the series is on record.
      saver_retention(options).record(save, saved);
      return;
    }
    follow_working_folder();
    const std::string folder = folder_of(saved);
    const std::string& series = save.target().series;
    const StateFileOptions& file = save.target().state_file;
    std::pair<std::string, std::string> place(state_file_path(folder, file.latest_filename), series);
    Retention next = retention;
    try {
      if (const auto state = place == adopted || list_is_given ? std::nullopt : get_checkpoint_state(folder, file)) {
        next.adopt(*state, folder, series, options.io);
      }
    } catch (const CorruptError& error) {
      warn(options.io,
           fmt::format("{}; it is replaced, and the checkpoints that it listed are left alone", error.what()));
    }
    // A failure may come after the state file has changed.
    adopted = {};
    next.record(save, saved);
    retention = std::move(next);
    adopted = std::move(place);
    list_is_given = false;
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
    // The hours until a checkpoint is spared count from now.
    Retention retention = saver_retention(state_->options);
    retention.set_kept(state_->retention.kept());
    state_->retention = std::move(retention);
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

  const StateFileOptions file{own.io, options.latest_filename, own.save_relative_paths, own.durable};
  std::optional<SeriesSave> in_series;
  if (options.write_state) {
    in_series.emplace(SaveTarget{prefix, base_name(series_path), file, options.meta_graph_suffix,
                                 own.sharded && own.write_version == 1});
  }
  std::string saved = built.save(prefix);
  with_context([&] { return saved + ": the checkpoint is in place, but not all that goes with it"; },
               [&] {
                 if (options.write_meta_graph) {
                   const Reader written = Reader::open(saved, {own.io});
                   std::string meta = format::encode_meta_graph(built.saver_def(),
                                                                built.plan_->graph_variables(&written), own.filename);
                   publish_side_file(
                       *storage, fmt::format("{}.{}", prefix, options.meta_graph_suffix),
                       [&] { return std::move(meta); }, own.durable);
                 }
                 if (in_series) {
                   state_->record(*in_series, saved);
                 }
               });
  return saved;
}

std::vector<std::string> Saver::last_checkpoints() const {
  std::vector<std::string> paths;
  for (const KeptCheckpoint& kept : state_->retention.kept()) {
    paths.push_back(kept.path);
  }
  return paths;
}

void Saver::recover_last_checkpoints(std::span<const std::string> paths) {
  std::vector<KeptCheckpoint> kept;
  for (const std::string& path : paths) {
    if (const std::optional<Presence> found = examine_checkpoint(*storage_for(path, state_->options.io), path)) {
      kept.push_back({path, found->modified});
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
