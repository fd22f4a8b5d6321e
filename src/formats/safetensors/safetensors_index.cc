#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "codec/json_walk.h"
#include "core/crc32c.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/safetensors/safetensors.h"

namespace tensorkeep::format {
namespace {

constexpr std::string_view kWeightMapCrcKey = "tensorkeep.weight_map_crc32c";
constexpr std::string_view kShardCrcKey = "tensorkeep.shard_crc32c";

/// Of what the map says and not of its text, so that the index may be reformatted or get other line ends.
std::uint32_t weight_map_crc(const SafetensorsIndex& index) {
  std::uint32_t crc = 0;
  for (const SafetensorsIndex::Shard& shard : index.shards) {
    for (const std::string& tensor : shard.tensors) {
      crc = crc32c(fmt::format("{}\n{}\n", tensor, shard.file), crc);
    }
  }
  return crc;
}

SafetensorsIndex index_of(std::map<std::string, std::vector<std::string>, std::less<>>&& tensors_by_file) {
  SafetensorsIndex index;
  std::vector<std::string_view> names;
  for (auto& [file, tensors] : tensors_by_file) {
    if (!may_name_safetensors_shard(file)) {
      throw CorruptError(fmt::format("tensor {}: its shard {} is not a file within the folder of the index",
                                     quote(tensors[0]), quote(file)));
    }
    std::ranges::sort(tensors);
    names.insert(names.end(), tensors.begin(), tensors.end());
    index.shards.push_back({file, std::move(tensors)});
  }
  std::ranges::sort(names);
  if (const auto twice = std::ranges::adjacent_find(names); twice != names.end()) {
    throw CorruptError(fmt::format("tensor {}: it is listed more than once", quote(*twice)));
  }
  if (index.shards.size() > limits::kShards) {
    throw UnsupportedError(fmt::format("its {} shards are past the limit of {}", index.shards.size(), limits::kShards));
  }
  return index;
}

void attach_header_crcs(SafetensorsIndex& index, std::string_view map_crc, std::string_view shard_crcs) {
  const std::vector<std::uint32_t> header_crcs = crcs_from_text(shard_crcs);
  if (crcs_from_text(map_crc) != std::vector{weight_map_crc(index)} || header_crcs.size() != index.shards.size()) {
    throw CorruptError(
        "it fails its checksum; if it was edited on purpose, remove the two entries of its metadata that start with "
        "'tensorkeep.'");
  }
  for (std::size_t shard = 0; shard < header_crcs.size(); ++shard) {
    index.shards[shard].header_crc = header_crcs[shard];
  }
}

}  // namespace

bool may_name_safetensors_shard(std::string_view file) {
  const auto leaves = [](std::string_view step) { return step.empty() || step == ".."; };
  // A backslash parts folders on Windows, and "::" chains URLs in fsspec.
  return file.find_first_of(std::string_view("\\\0", 2)) == std::string_view::npos &&
         file.find("::") == std::string_view::npos && std::ranges::none_of(split_at(file, '/'), leaves);
}

SafetensorsIndex decode_safetensors_index(std::string_view json) {
  std::map<std::string, std::vector<std::string>, std::less<>> tensors_by_file;
  bool has_map = false;
  std::optional<std::string> map_crc;
  std::optional<std::string> shard_crcs;
  walk_json(json, [&](const JsonValue& value) {
    if (!value.path.empty() && value.path[0] == "weight_map") {
      if (value.kind != (value.path.size() == 1 ? JsonValue::Kind::kObject : JsonValue::Kind::kText)) {
        throw CorruptError("its weight_map is not a map from tensors to files");
      }
      has_map = true;
      if (value.path.size() == 2) {
        tensors_by_file[std::string(value.text)].push_back(value.path[1]);
      }
    } else if (value.path.size() == 2 && value.path[1] == kWeightMapCrcKey) {
      map_crc = value.text;
    } else if (value.path.size() == 2 && value.path[1] == kShardCrcKey) {
      shard_crcs = value.text;
    }
  });
  if (!has_map) {
    throw CorruptError("it has no weight_map, so it is not the index of sharded safetensors");
  }
  SafetensorsIndex index = index_of(std::move(tensors_by_file));
  if (map_crc || shard_crcs) {
    attach_header_crcs(index, map_crc.value_or(""), shard_crcs.value_or(""));
  }
  return index;
}

std::string encode_safetensors_index(const SafetensorsIndex& index, std::uint64_t data_bytes) {
  std::vector<std::uint32_t> header_crcs;
  std::string map;
  for (const SafetensorsIndex::Shard& shard : index.shards) {
    header_crcs.push_back(shard.header_crc.value());
    const std::string file = json_string(shard.file);
    for (const std::string& tensor : shard.tensors) {
      map += fmt::format("{}\n    {}: {}", map.empty() ? "" : ",", json_string(tensor), file);
    }
  }
  std::string json =
      fmt::format(R"({{
  "metadata": {{
    "total_size": {},
    "{}": "{:08x}",
    "{}": "{}"
  }},
  "weight_map": {{{}
  }}
}}
)",
                  data_bytes, kWeightMapCrcKey, weight_map_crc(index), kShardCrcKey, crcs_to_text(header_crcs), map);
  if (json.size() > limits::kSafetensorsHeaderBytes) {
    throw UnsupportedError(
        fmt::format("an index of {} bytes is past the limit of {}", json.size(), limits::kSafetensorsHeaderBytes));
  }
  return json;
}

}  // namespace tensorkeep::format
