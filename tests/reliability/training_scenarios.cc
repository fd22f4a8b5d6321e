#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "reliability/training_run.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/saver.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep::test {
namespace {

constexpr int kKept = 2;

train::ManagerOptions manager_options_at(const Site& site, train::ManagerOptions options) {
  options.max_to_keep = options.max_to_keep.value_or(kKept);
  options.save.write.io = site.io;
  return options;
}

SaveVersion by_saver(const train::SaverOptions& how, bool write_meta_graph = false) {
  return [how, write_meta_graph](const Site& site, int version) {
    train::VarList variables;
    for (const auto& [name, tensor] : tensors_of_version(version, site.rows)) {
      variables.emplace_back(train::Variable(name, tensor, {.device = name == "a" ? "/cpu:0" : "/cpu:1"}));
    }
    train::SaverOptions options = how;
    options.io = site.io;
    options.max_to_keep = kKept;
    make_folders(*site.io.storage, site.folder, true);
    train::Saver(variables, options)
        .save(join_path(site.folder, "model"), {.global_step = version, .write_meta_graph = write_meta_graph});
  };
}

SaveVersion by_manager(const train::ManagerOptions& options, std::optional<double> metric = std::nullopt) {
  return [options, metric](const Site& site, int version) {
    TrainingRun(site, options).save(version, {.metric = metric});
  };
}

/// The one that the state file calls the newest, as TensorFlow finds it. The others that it lists must be whole too.
std::optional<int> by_state_file(const Site& site) {
  const std::optional<train::CheckpointState> state = train::get_checkpoint_state(site.folder, {.io = site.io});
  std::optional<int> version;
  for (const std::string& path : state ? state->all_model_checkpoint_paths : std::vector<std::string>()) {
    version = version_in(Reader::open(path, {.io = site.io}), site.rows);
  }
  if (state && train::latest_checkpoint(site.folder, {.io = site.io}) != state->all_model_checkpoint_paths.back()) {
    throw std::logic_error("the latest checkpoint is not the one listed last");
  }
  return version;
}

std::optional<int> by_resuming(const Site& site) { return TrainingRun(site).resume(); }

Scenario training_scenario(std::string name, int earlier, const SaveVersion& save, bool resumes,
                           DiskKind disk = DiskKind::kFileSystem) {
  Scenario scenario{.name = std::move(name), .earlier = std::vector(earlier, save), .save = save, .disk = disk};
  scenario.loads.emplace_back(by_state_file);
  if (resumes) {
    scenario.loads.emplace_back(by_resuming);
  }
  return scenario;
}

/// Its last earlier save already shares a file, as the next one will.
Scenario incremental_scenario(std::string name, train::ManagerOptions options, std::optional<double> metric,
                              DiskKind disk = DiskKind::kFileSystem) {
  options.incremental = true;
  Scenario scenario = training_scenario(std::move(name), 2 * kKept, by_manager(options, metric), false, disk);
  scenario.loads.emplace_back([](const Site& site) { return TrainingRun(site, {.incremental = true}).resume(); });
  return scenario;
}

train::Checkpoint checkpoint_of(Tensors& tensors, std::optional<Tensor>& frozen) {
  return frozen
             ? train::Checkpoint({{"a", tensors["a"]}, {"b", tensors["b"]}, {"c", tensors["c"]}, {"frozen", *frozen}})
             : train::Checkpoint({{"a", tensors["a"]}, {"b", tensors["b"]}, {"c", tensors["c"]}});
}

}  // namespace

TrainingRun::TrainingRun(const Site& site, train::ManagerOptions options)
    : rows_(site.rows),
      tensors_(tensors_of_version(0, site.rows)),
      frozen_(options.incremental ? std::optional(frozen_tensor(site.rows)) : std::nullopt),
      manager_(checkpoint_of(tensors_, frozen_), site.folder, manager_options_at(site, std::move(options))) {}

void TrainingRun::save(int version, train::ManagerSaveOptions options) {
  for (const auto& [name, tensor] : tensors_of_version(version, rows_)) {
    std::ranges::copy(tensor.values<float>(), tensors_[name].mutable_values<float>().begin());
  }
  options.checkpoint_number = version;
  manager_.save(options);
  manager_.wait();
}

std::optional<int> TrainingRun::resume() {
  return manager_.restore_or_initialize() ? std::optional(version()) : std::nullopt;
}

std::vector<Scenario> training_scenarios() {
  const train::ManagerOptions in_background{.keep_best = 1, .save = {.asynchronous = true}};
  return {
      training_scenario("Saver, first save", 0, by_saver({}), false),
      training_scenario("Saver with retention and .meta", kKept, by_saver({}, true), false),
      training_scenario("Saver with retention, sharded", kKept, by_saver({.sharded = true}), false),
      training_scenario("Saver with retention, V1", kKept, by_saver({.write_version = 1}), false),
      training_scenario("Saver with retention, sharded V1", kKept, by_saver({.sharded = true, .write_version = 1}),
                        false),
      training_scenario("manager, first save", 0, by_manager({}), true),
      training_scenario("manager, first save, object store", 0, by_manager({}), true, DiskKind::kObjectStore),
      training_scenario("manager with retention", kKept, by_manager({}), true),
      training_scenario("manager with retention, object store", kKept, by_manager({}), true, DiskKind::kObjectStore),
      training_scenario("manager in the background, keeping the best", kKept + 1, by_manager(in_background, 0.5), true),
      training_scenario("manager keeping the best, object store", kKept + 1, by_manager({.keep_best = 1}, 0.5), true,
                        DiskKind::kObjectStore),
      incremental_scenario("incremental manager", {}, std::nullopt),
      incremental_scenario("incremental manager, object store", {}, std::nullopt, DiskKind::kObjectStore),
      incremental_scenario("incremental manager in the background, keeping the best", in_background, 0.5),
  };
}

}  // namespace tensorkeep::test
