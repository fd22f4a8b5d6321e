#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "formats/file_names.h"
#include "formats/table_file.h"
#include "formats/v1/tensor_slices.h"
#include "formats/v1/v1_source.h"
#include "formats/v1/v1_writer.h"

namespace tensorkeep {
namespace {

/// A compressed first block hides the tag, and damage may too, so the footer also counts.
bool is_v1_table(const FileHead& file) {
  const char tag = format::first_table_tag(file.bytes);
  return tag == format::kV1TableTag || (tag != format::kV2IndexTag && has_table_footer(file));
}

/// TFRecord files are named just like V1 shards.
ShardOrigin origin_of_v1_shard(const FileHead& shard) {
  const bool is_unfilled = shard.is_blank() || shard.bytes.size() < format::kTableFooterBytes;
  return is_unfilled || is_v1_table(shard) ? ShardOrigin::kUnknown : ShardOrigin::kForeign;
}

Location location_of_v1_shards(const std::string& prefix, int count) {
  Location location{Format::kV1, v1_pattern(prefix, count)};
  for (int shard = 0; shard < count; ++shard) {
    location.files.push_back(v1_shard_path(prefix, shard, count));
  }
  return location;
}

std::optional<ShardName> parse_v1_shard(std::string_view file) {
  const std::optional<ShardName> name = parse_v1_shard_path(file);
  return name && name->shard < name->count ? name : std::nullopt;
}

std::string v1_obstacle(std::string_view /*name*/, DType dtype, const Shape& /*shape*/) {
  return format::value_field(dtype) == nullptr ? fmt::format("it is {}", dtype_name(dtype)) : "";
}

bool is_loadable_from_v1(DType dtype) {
  constexpr std::array kLoadable = {DType::kFloat32, DType::kFloat64, DType::kInt8, DType::kInt16, DType::kInt32,
                                    DType::kInt64,   DType::kUInt8,   DType::kBool, DType::kString};
  return std::ranges::find(kLoadable, dtype) != kLoadable.end();
}

std::unique_ptr<Source> open_v1(const std::shared_ptr<Storage>& storage, const Location& at) {
  return open_v1_files(storage, at.files.empty() ? std::vector{at.path} : at.files);
}

constexpr ShardScheme kV1Shards{
    .shard_path = [](std::string_view path, int shard, int count, int) { return v1_shard_path(path, shard, count); },
    .parse_shard = parse_v1_shard,
    .location = location_of_v1_shards,
    .parse_location = parse_v1_pattern,
    .origin = origin_of_v1_shard,
};

constexpr FormatWriter kV1Writer{
    .write = write_v1, .obstacle = v1_obstacle, .is_loadable = is_loadable_from_v1, .holds_slices = true};

}  // namespace

extern constexpr FormatDriver kV1Driver{
    .format = Format::kV1,
    .name = "v1",
    .recognises = is_v1_table,
    .is_cut_short = [](const FileHead& file) { return !has_table_footer(file); },
    .open = open_v1,
    .shards = &kV1Shards,
    .writer = &kV1Writer,
    .checks_blocks = true,
    .is_tensorflows = true,
    .is_preferred = true,
};

}  // namespace tensorkeep
