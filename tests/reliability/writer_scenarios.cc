#include <stdexcept>

#include "formats/file_names.h"
#include "reliability/scenarios.h"
#include "storage/paths.h"

namespace tensorkeep::test {
namespace {

SaveVersion by_writer(const std::string& name, const WriteOptions& how) {
  return [name, how](const Site& site, int version) {
    WriteOptions options = how;
    options.io = site.io;
    write_all(join_path(site.folder, name), tensors_of_version(version, site.rows), options);
  };
}

LoadVersion by_reader(const std::string& name) {
  return [name](const Site& site) -> std::optional<int> {
    std::optional<Reader> reader;
    try {
      reader = Reader::open(join_path(site.folder, name), {.io = site.io});
    } catch (const NotFoundError&) {
      return std::nullopt;
    }
    return version_in(*reader, site.rows);
  };
}

/// Saves to `name` with `next`, over what `first` saved there if it is given.
Scenario writer_scenario(std::string title, const std::string& name, const std::optional<WriteOptions>& first,
                         const WriteOptions& next, DiskKind disk = DiskKind::kFileSystem) {
  const bool is_sharded_v1 = next.format == Format::kV1 && next.shards > 0;
  const std::string checkpoint = is_sharded_v1 ? v1_pattern(name, next.shards) : name;
  return {.name = std::move(title),
          .earlier = first ? std::vector{by_writer(name, *first)} : std::vector<SaveVersion>(),
          .save = by_writer(name, next),
          .checkpoint = checkpoint,
          .loads = {by_reader(checkpoint)},
          .disk = disk,
          .overwrites = !is_sharded_v1,
          .may_strand_shards =
              first && (first->format != next.format || (first->format == Format::kV1 && first->shards > 0))};
}

/// Saves to `name` with the frozen tensor, on the checkpoint `base` unless that is empty.
SaveVersion incrementally(std::string_view name, std::string_view base) {
  return [=](const Site& site, int version) {
    Tensors tensors = tensors_of_version(version, site.rows);
    tensors.emplace("frozen", frozen_tensor(site.rows));
    write_all(join_path(site.folder, name), tensors,
              {.io = site.io, .base = base.empty() ? "" : join_path(site.folder, base), .incremental = true});
  };
}

Scenario on_itself(std::string title, DiskKind disk) {
  return {.name = std::move(title),
          .earlier = {incrementally("model", ""), incrementally("model", "model")},
          .save = incrementally("model", "model"),
          .checkpoint = "model",
          .loads = {by_reader("model")},
          .disk = disk};
}

Scenario on_another() {
  static constexpr int kBaseVersion = 99;
  const auto load = [](const Site& site) {
    if (by_reader(std::string(kBaseName))(site) != kBaseVersion) {
      throw std::logic_error("the base is gone");
    }
    return by_reader("model")(site);
  };
  return {.name = "incremental V2, new",
          .save = incrementally("model", kBaseName),
          .checkpoint = "model",
          .loads = {load},
          .make_base = [](const Site& site) { incrementally(kBaseName, "")(site, kBaseVersion); }};
}

}  // namespace

std::vector<Scenario> writer_scenarios() {
  const WriteOptions v1{.format = Format::kV1};
  const WriteOptions v2{};
  const WriteOptions safetensors{.format = Format::kSafetensors};
  const std::string file = "model.safetensors";
  const auto sharded = [](WriteOptions options, int shards) {
    options.shards = shards;
    return options;
  };
  return {
      writer_scenario("V2, new", "model", std::nullopt, v2),
      writer_scenario("V2 over V2", "model", v2, v2),
      writer_scenario("V2 over V2, without links", "model", v2, v2, DiskKind::kWithoutLinks),
      writer_scenario("V2 over V2, object store", "model", v2, v2, DiskKind::kObjectStore),
      writer_scenario("V2 over V1", "model", v1, v2),
      writer_scenario("sharded V2, new", "model", std::nullopt, sharded(v2, 2)),
      writer_scenario("sharded V2 over as many shards", "model", sharded(v2, 2), sharded(v2, 2)),
      writer_scenario("sharded V2 over more shards", "model", sharded(v2, 3), sharded(v2, 2)),
      writer_scenario("V2 over sharded V1", "model", sharded(v1, 2), v2),
      writer_scenario("V2 over sharded safetensors", "model", sharded(safetensors, 2), v2),
      on_another(),
      on_itself("incremental V2 over its base", DiskKind::kFileSystem),
      on_itself("incremental V2 over its base, object store", DiskKind::kObjectStore),
      writer_scenario("V1, new", "model", std::nullopt, v1),
      writer_scenario("V1 over V1", "model", v1, v1),
      writer_scenario("V1 over V2", "model", v2, v1),
      writer_scenario("V1 over sharded V1", "model", sharded(v1, 2), v1),
      writer_scenario("sharded V1, new", "model", std::nullopt, sharded(v1, 2)),
      writer_scenario("safetensors, new", file, std::nullopt, safetensors),
      writer_scenario("safetensors over safetensors", file, safetensors, safetensors),
      writer_scenario("safetensors over shards", file, sharded(safetensors, 2), safetensors),
      writer_scenario("safetensors over V2", "model", v2, safetensors),
      writer_scenario("sharded safetensors over V2", "model", v2, sharded(safetensors, 2)),
      writer_scenario("sharded safetensors, new", file, std::nullopt, sharded(safetensors, 2)),
      writer_scenario("sharded safetensors over one file", file, safetensors, sharded(safetensors, 2)),
      writer_scenario("sharded safetensors over shards", file, sharded(safetensors, 2), sharded(safetensors, 2)),
  };
}

}  // namespace tensorkeep::test
