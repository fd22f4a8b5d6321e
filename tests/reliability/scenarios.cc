#include "reliability/scenarios.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <stdexcept>

#include "checkpoint/open_checkpoint.h"
#include "codec/object_graph.h"
#include "folder/inventory.h"
#include "formats/file_names.h"
#include "storage/paths.h"
#include "tensorkeep/state_file.h"

namespace tensorkeep::test {
namespace {

constexpr int kVersionStride = 1000;

std::string saved_path(const Site& site, const Scenario& scenario) {
  return join_path(site.folder, scenario.checkpoint);
}

void add_files_of(const Reader& reader, std::set<std::string>& files) {
  const Source& source = OpenCheckpoint::of(reader).source();
  for (std::size_t tensor = 0; tensor < reader.tensors().size(); ++tensor) {
    for (const format::Piece& piece : source.catalogue().pieces(tensor)) {
      files.insert(source.files().path(piece.file));
    }
  }
  files.insert(reader.format() == Format::kV2 ? index_path(reader.path()) : reader.path());
}

std::set<std::string> needed_files(const Site& site, const Scenario& scenario) {
  std::set<std::string> files;
  if (scenario.make_base) {
    add_files_of(Reader::open(join_path(site.folder, kBaseName), {.io = site.io}), files);
  }
  if (!scenario.checkpoint.empty()) {
    add_files_of(Reader::open(saved_path(site, scenario), {.io = site.io}), files);
    return files;
  }
  files.insert(join_path(site.folder, "checkpoint"));
  const std::optional<train::CheckpointState> state = train::get_checkpoint_state(site.folder, {.io = site.io});
  for (const std::string& path : state ? state->all_model_checkpoint_paths : std::vector<std::string>()) {
    add_files_of(Reader::open(path, {.io = site.io}), files);
    files.insert({save_path_of(path) + ".meta", notes_path(path)});
  }
  return files;
}

/// Those of a training run's whole checkpoints. They must stay, since a lost state file may have listed them.
std::set<std::string> files_without_a_state_file(const Site& site, const Scenario& scenario) {
  std::set<std::string> files;
  if (scenario.checkpoint.empty() && !train::get_checkpoint_state(site.folder, {.io = site.io})) {
    for (const Location& found : Inventory(*site.io.storage, site.folder).checkpoints()) {
      if (train::checkpoint_exists(found.path, site.io)) {
        add_files_of(Reader::open(found.path, {.io = site.io}), files);
      }
    }
  }
  return files;
}

}  // namespace

Site site_on(SimulatedDisk& disk) { return {"/runs/first", disk.io()}; }

Tensors tensors_of_version(int version, std::int64_t rows) {
  Tensors tensors;
  for (const char* name : {"a", "b", "c"}) {
    Tensor tensor(DType::kFloat32, {rows, 2});
    const std::span<float> values = tensor.mutable_values<float>();
    std::iota(values.begin(), values.end(), static_cast<float>(kVersionStride * version + tensors.size() * rows * 2));
    tensors.emplace(name, tensor);
  }
  return tensors;
}

Tensor frozen_tensor(std::int64_t rows) { return random_tensor(DType::kInt32, {rows, 24}); }

int version_of(const Tensors& tensors, std::int64_t rows) {
  const int version = static_cast<int>(tensors.at("a").values<float>()[0]) / kVersionStride;
  if (tensors != tensors_of_version(version, rows)) {
    throw std::logic_error("the values are not those of any one save");
  }
  return version;
}

int version_in(const Reader& reader, std::int64_t rows) {
  const bool has_graph = reader.find(train::kObjectGraphKey) != nullptr;
  const auto key = [&](const char* name) {
    return has_graph ? format::attribute_key(name, train::kVariableValue) : name;
  };
  Tensors tensors;
  for (const char* name : {"a", "b", "c"}) {
    tensors.emplace(name, reader.read(key(name)));
  }
  if (reader.find(key("frozen")) != nullptr && reader.read(key("frozen")) != frozen_tensor(rows)) {
    throw std::logic_error("the frozen values are not those that were saved");
  }
  return version_of(tensors, rows);
}

DiskImage Scenario::start(std::int64_t rows) const {
  SimulatedDisk blank(DiskState(), disk);
  Site site = site_on(blank);
  site.rows = rows;
  if (make_base) {
    make_base(site);
  }
  for (int version = 1; version <= old_version(); ++version) {
    earlier[version - 1](site, version);
  }
  return blank.state().image();
}

const std::vector<Scenario>& all_scenarios() {
  static const std::vector<Scenario> scenarios = [] {
    std::vector<Scenario> all = writer_scenarios();
    std::ranges::move(training_scenarios(), std::back_inserter(all));
    // A sanitizer looks for faults of memory, which a sample of the scenarios shows as well as all.
    if (TENSORKEEP_SANITIZED) {
      std::vector<Scenario> sample = {all[0]};
      for (std::size_t index = 1; index < all.size(); index += 4) {
        sample.push_back(all[index]);
      }
      return sample;
    }
    return all;
  }();
  return scenarios;
}

std::string fault_at(const Site& site, const Scenario& scenario, int lowest, int highest) {
  try {
    for (const LoadVersion& load : scenario.loads) {
      if (const int version = load(site).value_or(0); version < lowest || version > highest) {
        return fmt::format("it holds version {} instead of one from {} to {}", version, lowest, highest);
      }
    }
    return "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

std::vector<std::string> leftovers_at(const Site& site, const Scenario& scenario) {
  const std::set<std::string> needed = needed_files(site, scenario);
  std::vector<std::string> names = site.io.storage->list(site.folder);
  std::erase_if(names, [&](const std::string& name) { return needed.contains(join_path(site.folder, name)); });
  return names;
}

std::string fault_of_next_save(const Site& site, const Scenario& scenario, int version) {
  try {
    if (!scenario.overwrites && scenario.loads[0](site)) {
      train::remove_checkpoint(saved_path(site, scenario), {.io = site.io});
    }
    const std::set<std::string> spared = files_without_a_state_file(site, scenario);
    scenario.save(site, version);
    std::vector<std::string> left = leftovers_at(site, scenario);
    std::erase_if(left, [&](const std::string& name) { return spared.contains(join_path(site.folder, name)); });
    if (!left.empty()) {
      return fmt::format("the next save left {}", fmt::join(left, ", "));
    }
  } catch (const Error& error) {
    // The dead save had come as far as the state file, so a restarted run is past its step.
    if (scenario.checkpoint.empty() && scenario.loads[0](site) == version &&
        std::string_view(error.what()).find("V1 checkpoint cannot be overwritten") != std::string_view::npos) {
      return fault_of_next_save(site, scenario, version + 1);
    }
    return fmt::format("the next save failed: {}", error.what());
  }
  return fault_at(site, scenario, version, version);
}

}  // namespace tensorkeep::test
