// The names of files, and whole folders: what finds a checkpoint in one, says what a stray file is, and resumes a run.

#include "exercise.h"
#include "formats/file_names.h"
#include "reliability/simulated_disk.h"
#include "saver/saveables.h"
#include "series/series.h"
#include "storage/pending_file.h"
#include "targets.h"
#include "tensorkeep/checkpoint_manager.h"

namespace tensorkeep::fuzz {
namespace {

/// The input is the name of a file, or of a device.
bool run_names(std::string_view input) {
  const std::string name(input);
  const std::optional<ShardName> data = parse_data_path(name);
  const std::optional<ShardName> shard = parse_v1_shard_path(name);
  const std::optional<ShardName> pattern = parse_v1_pattern(name);
  require(!data || data_path(data->prefix, data->shard, data->count) == name, "a data file has one spelling");
  require(!shard || v1_shard_path(shard->prefix, shard->shard, shard->count) == name, "a shard has one spelling");
  require(!pattern || v1_pattern(pattern->prefix, pattern->count) == name, "a pattern has one spelling");
  const bool is_pending = !pending_target(name).empty();
  const bool is_numbered = train::step_in_series(name, "ckpt").has_value();
  if (parse_file_name(name).role != FileRole::kPlain || data || shard || pattern || is_pending || is_numbered) {
    return true;
  }
  const std::string device = train::canonical_device(name);
  require(train::canonical_device(device) == device, "a canonical device stays as it is");
  return true;
}

Inputs names_seeds(const test::DiskImage& fixtures) {
  Inputs seeds = {"/job:ps/replica:0/task:1/device:GPU:*", "/task:1/cpu:0", v1_pattern("ckpt-7", 2),
                  "model-00001-of-00002.tk1.safetensors", "checkpoint.tk-tmp-0123456789abcdef"};
  for (const auto& [path, bytes] : fixtures) {
    if (parse_data_path(path) || parse_v1_shard_path(path)) {
      seeds.push_back(path);
    }
  }
  return seeds;
}

train::CheckpointManager manager_of_root(test::SimulatedDisk& disk, std::int64_t& step) {
  return {train::Checkpoint({{"step", step}}),
          "/",
          {.max_to_keep = 2, .keep_best = 1, .save = {.write = {.io = disk.io()}}}};
}

/// Each pair of parts is the name and the bytes of a file.
bool run_folder(std::string_view input) {
  const test::DiskImage files = files_of_parts(split_parts(input));
  for (const auto& [path, bytes] : files) {
    succeeds([&, &path = path] { read_every_way(files, path); });
  }
  const bool is_read = succeeds([&] { read_every_way(files, "/"); });
  test::SimulatedDisk disk(files);
  std::int64_t step = 0;
  succeeds([&] {
    train::CheckpointManager manager = manager_of_root(disk, step);
    succeeds([&] { manager.restore_or_initialize(); });
    manager.save();
  });
  return is_read;
}

Inputs folder_seeds(const test::DiskImage& fixtures) {
  Inputs seeds;
  for (const char* name : {"/tf2.19-v2-manager/", "/tf1.1-v1-sharded/", "/tf1.10-v2-objects/", "/tf2.19-v1-empty/"}) {
    seeds.push_back(parts_of_files(fixtures, name));
  }
  test::SimulatedDisk disk;
  std::int64_t step = 0;
  train::CheckpointManager manager = manager_of_root(disk, step);
  manager.save({.metric = 0.25, .pin = true});
  manager.save({.metric = 1e9});
  seeds.push_back(parts_of_files(disk.state().image(), "/"));
  return seeds;
}

}  // namespace

const Target kNamesTarget = {"names", run_names, names_seeds};
const Target kFolderTarget = {"folder", run_folder, folder_seeds};

}  // namespace tensorkeep::fuzz
