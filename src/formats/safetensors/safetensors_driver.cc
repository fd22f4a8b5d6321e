#include <algorithm>
#include <array>

#include "core/limits.h"
#include "formats/safetensors/safetensors.h"
#include "formats/safetensors/safetensors_names.h"
#include "formats/safetensors/safetensors_source.h"
#include "formats/safetensors/safetensors_writer.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

bool is_index_of_safetensors(const FileHead& file) {
  // PyTorch, Keras and Flax have indexes of the same form.
  constexpr std::array kOtherShards = {".bin\"", ".pt\"", ".pth\"", ".h5\"", ".msgpack\""};
  const std::string_view shards = file.bytes.substr(std::min(file.bytes.find("\"weight_map\""), file.bytes.size()));
  const auto is_named = [&](std::string_view ending) { return shards.find(ending) != std::string_view::npos; };
  return format::starts_like_json(file.bytes) && !shards.empty() &&
         (is_named(".safetensors\"") || std::ranges::none_of(kOtherShards, is_named));
}

/// We write the header last, so a shard of ours starts with zeros or has our checksums.
ShardOrigin origin_of_safetensors_shard(const FileHead& shard) {
  constexpr std::size_t kTelling = 64;
  const FileHead start{shard.path, shard.file, shard.bytes.substr(0, kTelling)};
  return format::starts_with_our_checksum(shard.bytes) || start.is_blank() ? ShardOrigin::kThisPath
                                                                           : ShardOrigin::kForeign;
}

std::vector<std::string> shards_named_by(Storage& storage, const std::string& index, bool /*only_needed*/) {
  std::vector<std::string> files;
  for (const auto& shard :
       format::decode_safetensors_index(read_file(storage, index, limits::kSafetensorsHeaderBytes)).shards) {
    std::string_view name = shard.file;
    while (name.starts_with("./")) {
      name.remove_prefix(2);
    }
    files.push_back(join_path(folder_of(index), name));
  }
  return files;
}

std::optional<ShardName> parse_safetensors_index_path(std::string_view path) {
  if (!path.ends_with(kSafetensorsIndexSuffix)) {
    return std::nullopt;
  }
  return ShardName{std::string(path.substr(0, path.size() - kSafetensorsIndexSuffix.size()))};
}

constexpr ShardScheme kSafetensorsShards{
    .index_suffix = kSafetensorsIndexSuffix,
    .shard_path = safetensors_shard_path,
    .parse_shard = parse_safetensors_shard,
    .location =
        [](const std::string& path, int) {
          return Location{Format::kSafetensors, path + std::string(kSafetensorsIndexSuffix)};
        },
    .parse_location = parse_safetensors_index_path,
    .origin = origin_of_safetensors_shard,
    .is_index = is_index_of_safetensors,
    .read_index = shards_named_by,
    .free_index_ending = ".json",
};

constexpr FormatWriter kSafetensorsWriter{
    .write = write_safetensors, .obstacle = safetensors_obstacle, .holds_metadata = true};

}  // namespace

extern constexpr FormatDriver kSafetensorsDriver{
    .format = Format::kSafetensors,
    .name = "safetensors",
    .extension = kSafetensorsExtension,
    .recognises =
        [](const FileHead& file) {
          return format::starts_like_safetensors(file.bytes) || is_index_of_safetensors(file);
        },
    .open = open_safetensors,
    .open_remains = open_safetensors_remains,
    .shards = &kSafetensorsShards,
    .writer = &kSafetensorsWriter,
    .is_preferred = true,
};

}  // namespace tensorkeep
