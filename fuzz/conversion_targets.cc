// safetensors, and the rules that say how to convert.

#include <fmt/core.h>

#include "codec/wire.h"
#include "core/crc32c.h"
#include "exercise.h"
#include "formats/safetensors/safetensors.h"
#include "reliability/simulated_disk.h"
#include "storage/files.h"
#include "targets.h"
#include "tensorkeep/convert.h"
#include "tensorkeep/writer.h"
#include "tools/convert/rules.h"

namespace tensorkeep::fuzz {
namespace {

constexpr std::string_view kSafetensorsPath = "/model.safetensors";
constexpr std::string_view kSafetensorsIndexPath = "/model.safetensors.index.json";

/// The files that hold as safetensors whatever tensors of the checkpoint at `path` the format has room for.
test::DiskImage as_safetensors(const test::DiskImage& fixtures, const std::string& path, int shards) {
  test::SimulatedDisk source(fixtures);
  test::SimulatedDisk target;
  const Reader reader = Reader::open(path, {.io = source.io()});
  Writer writer(std::string(kSafetensorsPath), {.io = target.io(), .format = Format::kSafetensors, .shards = shards});
  std::vector<Tensor> tensors;
  for (const TensorInfo& info : reader.tensors()) {
    if (format::safetensors_dtype(info.dtype)) {
      writer.add(info.name, tensors.emplace_back(reader.read(info.name)).view());
    }
  }
  writer.commit();
  return target.state().image();
}

/// The first part is the JSON and the second the data. The length, and the header's checksum if it has one, are added.
bool run_safetensors(std::string_view input) {
  constexpr std::string_view kHeaderCrcKey = R"(header_crc32c":")";
  constexpr std::size_t kHeaderCrcDigits = 8;
  const std::vector<std::string_view> parts = split_parts(input);
  if (parts.size() == 1) {
    return read_every_way({{std::string(kSafetensorsPath), std::string(input)}}, std::string(kSafetensorsPath));
  }
  std::string file;
  format::append_fixed<std::uint64_t>(file, parts[0].size());
  file += parts[0];
  if (const std::size_t key = file.find(kHeaderCrcKey); key != std::string::npos) {
    const std::size_t header_crc = key + kHeaderCrcKey.size();
    file.insert(header_crc, fmt::format("{:08x}", crc32c(file.erase(header_crc, kHeaderCrcDigits))));
  }
  return read_every_way({{std::string(kSafetensorsPath), file.append(parts[1])}}, std::string(kSafetensorsPath));
}

Inputs safetensors_seeds(const test::DiskImage& fixtures) {
  Inputs seeds = {
      R"({"__metadata__":{"k":"\u00e9"},"x":{"shape":[2,1],"more":[{}],"dtype":"I8","data_offsets":[0,2]}})"};
  seeds[0].append(kPartSeparator).append("ab");
  for (const char* name : {"/tf2.19-v2-dtypes", "/tf2.19-v2-shapes", "/tf2.19-v2-narrow-dtypes", "/tf1.1-v2-sharded"}) {
    const std::string file = as_safetensors(fixtures, name, 0).begin()->second;
    const auto length = format::load_fixed<std::uint64_t>(file.data());
    seeds.push_back(file);
    seeds.push_back(file.substr(sizeof length).insert(length, kPartSeparator));
  }
  return seeds;
}

/// The first part is the index, and each further pair is the name and the bytes of a shard.
bool run_safetensors_index(std::string_view input) {
  const std::vector<std::string_view> parts = split_parts(input);
  test::DiskImage files = files_of_parts(std::span(parts).subspan(1));
  files[std::string(kSafetensorsIndexPath)] = parts[0];
  return read_every_way(files, std::string(kSafetensorsIndexPath));
}

Inputs safetensors_index_seeds(const test::DiskImage& fixtures) {
  Inputs seeds = {R"({"metadata": {"total_size": 0, "more": [1.5, null]}, "weight_map": {"x": "sub/a.safetensors"}})"};
  for (const char* name : {"/tf2.19-v2-shapes", "/tf1.1-v2-sharded"}) {
    test::DiskImage files = as_safetensors(fixtures, name, 2);
    const std::string index = files.extract(std::string(kSafetensorsIndexPath)).mapped();
    seeds.push_back(index + std::string(kPartSeparator) + parts_of_files(files, "/"));
  }
  return seeds;
}

/// Converts a small checkpoint by the rules, and the result back if they allow it.
bool run_rules(std::string_view input) {
  static const test::DiskImage source = [] {
    test::SimulatedDisk disk;
    const Tensor matrix(DType::kFloat32, {1, 4, 6});
    Writer writer("/source", {.io = disk.io()});
    for (const char* name : {"model/h0/attn/c_attn/w", "model/wte"}) {
      writer.add(name, matrix.view());
    }
    writer.commit();
    return disk.state().image();
  }();
  test::SimulatedDisk disk(source);
  write_file(disk, "/rules", input, false);
  convert("/source", "/there", {.io = disk.io(), .rules = "/rules"});
  try {
    convert("/there", "/back", {.io = disk.io(), .rules = "/rules", .reverse = true});
  } catch (const InvalidArgumentError&) {
    // Not every rule runs both ways.
  }
  return true;
}

Inputs rules_seeds(const test::DiskImage& /*fixtures*/) {
  Inputs seeds = {"model/{name} <-> {name} | transpose | cast float16 from float32\n",
                  "model/{name} <-> {name}.weight | permute 2 0 1 | squeeze 1 | unsqueeze 0\n",
                  "{name} <-> {name}.flat | reshape -1 2 from 1 4 6\n",
                  "model/h{n}/{rest} <-> h{n+1%03}.{rest} | reorder 2 1 0 2\n",
                  "model/wte model/h0/attn/c_attn/w -> sum | subtract\nmodel/wte -> twin | copy\n",
                  "model/wte, model/h{n:0}/attn/c_attn/w -> both | concatenate 1\n",
                  "{name} <-> {name}.q, {name}.k | split -1 # halves\n"};
  for (const std::string& name : preset_names()) {
    seeds.emplace_back(preset_rules(name));
  }
  return seeds;
}

}  // namespace

const Target kSafetensorsTarget = {"safetensors", run_safetensors, safetensors_seeds};
const Target kSafetensorsIndexTarget = {"safetensors_index", run_safetensors_index, safetensors_index_seeds};
const Target kRulesTarget = {"rules", run_rules, rules_seeds};

}  // namespace tensorkeep::fuzz
