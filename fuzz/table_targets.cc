// The table, and the two formats that are built on it. Each target mends the checksums of its input, which would
// otherwise stop nearly every mutation at the door.

#include <algorithm>

#include "codec/wire.h"
#include "core/crc32c.h"
#include "core/limits.h"
#include "engine/read/file_table.h"
#include "exercise.h"
#include "formats/file_names.h"
#include "formats/v1/tensor_slices.h"
#include "formats/v2/bundle_fields.h"
#include "formats/v2/bundle_strings.h"
#include "targets.h"
#include "tensor/allocation.h"
#include "tensor/box.h"

namespace tensorkeep::fuzz {
namespace {

/// Stands between the shards of a V1 checkpoint.
constexpr std::string_view kShardSeparator = "<@@>";
constexpr int kMostFuzzedShards = 6;

/// Reads a handle from `bytes`, gives its block the right checksum, and returns the block.
std::string mend_block(std::string& table, std::string_view& bytes) {
  const std::uint64_t offset = format::take_varint(bytes);
  const std::uint64_t size = format::take_varint(bytes);
  std::string_view rest = table;
  format::take_bytes(rest, offset);
  std::string block(format::take_bytes(rest, size));
  const std::string_view trailer = format::take_bytes(rest, format::kBlockTrailerBytes);
  const std::uint32_t crc = mask_crc(crc32c(trailer.substr(0, 1), crc32c(block)));
  std::memcpy(table.data() + offset + size + 1, &crc, sizeof crc);
  return block;
}

std::string with_block_checksums(std::string table) {
  const std::string footer = table.substr(table.size() - std::min(table.size(), format::kTableFooterBytes));
  try {
    std::string_view handles = footer;
    mend_block(table, handles);
    const std::string index = mend_block(table, handles);
    for (format::BlockCursor entry(index); entry.next();) {
      std::string_view handle = entry.value();
      mend_block(table, handle);
    }
  } catch (const CorruptError&) {
    // The parser gets to see this damage for itself.
  }
  return table;
}

/// The keys and values of a table in turn, as the parts of an input.
std::string parts_of_table(const std::string& table) {
  const format::RangeReader ranges = ranges_of(table, 0);
  std::string parts;
  for (const format::TableBlock& block : format::read_table_index(table.size(), ranges)) {
    const std::string contents = format::read_block(block.handle, ranges, limits::kIndexBytes);
    for (format::BlockCursor entry(contents); entry.next();) {
      parts.append(parts.empty() ? "" : kPartSeparator)
          .append(entry.key())
          .append(kPartSeparator)
          .append(entry.value());
    }
  }
  return parts;
}

std::string table_of_parts(std::span<const std::string_view> parts) {
  std::string table;
  format::TableBuilder builder([&](std::string_view bytes) { table += bytes; });
  for (std::size_t key = 0; key + 1 < parts.size(); key += 2) {
    builder.add(parts[key], parts[key + 1]);
  }
  builder.finish();
  return table;
}

bool run_table(std::string_view input) {
  const std::string table = with_block_checksums(std::string(input));
  try {
    read_every_way({{"/model.index", table}}, "/model");
    return true;
  } catch (const Error&) {
    return read_every_way({{"/model", table}}, "/model");
  }
}

Inputs table_seeds(const test::DiskImage& fixtures) {
  Inputs seeds;
  for (const auto& [path, bytes] : fixtures) {
    if (format::ends_like_table(bytes) && !parse_v1_shard_path(path)) {
      seeds.push_back(bytes);
    }
  }
  return seeds;
}

/// Rewrites the checks within `size` stored bytes of `count` strings or variants, and returns the CRC for their entry.
std::uint32_t mend_strings(DType dtype, std::int64_t count, char* stored, std::size_t size) {
  std::string_view values(stored, size);
  const std::string_view lengths = values;
  if (dtype == DType::kString) {
    for (std::int64_t element = 0; element < count; ++element) {
      format::take_varint(values);
    }
    format::take_bytes(values, sizeof(std::uint32_t));
  }
  std::vector<std::string> strings(std::min<std::uint64_t>(count, size));
  format::decode_strings(dtype, lengths, values, strings);
  std::string mended;
  const std::uint32_t crc = format::encode_strings(
      dtype, [&](const auto& visit) { visit(strings); }, [&](std::string_view bytes) { mended += bytes; });
  mended.copy(stored, size);
  return crc;
}

/// `entry` with the CRC of the part of `data` that it points to.
std::string with_entry_checksum(std::string entry, std::string& data) {
  DType dtype{};
  std::int64_t count = 1;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  try {
    format::for_each_field(entry, [&](protozero::pbf_reader& field) {
      switch (field.tag_and_type()) {
        case format::varint_field(format::entry_field::kDType):
          dtype = static_cast<DType>(field.get_int32());
          break;
        case format::bytes_field(format::entry_field::kShape):
          count = element_count(format::decode_shape(format::get_bytes(field)));
          break;
        case format::varint_field(format::entry_field::kOffset):
          offset = field.get_uint64();
          break;
        case format::varint_field(format::entry_field::kSize):
          size = field.get_uint64();
          break;
        default:
          field.skip();
      }
    });
    std::string_view rest = data;
    format::take_bytes(rest, offset);
    const std::string_view stored = format::take_bytes(rest, size);
    const std::uint32_t crc =
        holds_strings(dtype) ? mend_strings(dtype, count, data.data() + offset, size) : crc32c(stored);
    // Of two equal fields, the later one counts.
    protozero::pbf_writer(entry).add_fixed32(format::entry_field::kCrc, mask_crc(crc));
  } catch (const Error&) {
    // The parser gets to see this damage for itself.
  }
  return entry;
}

/// The first part is the contents of every data file, and the others are the entries of the index.
bool run_bundle(std::string_view input) {
  std::vector<std::string_view> parts = split_parts(input);
  std::string data(parts[0]);
  std::vector<std::string> mended(parts.size());
  for (std::size_t value = 4; value < parts.size(); value += 2) {
    parts[value] = mended[value] = with_entry_checksum(std::string(parts[value]), data);
  }
  test::DiskImage files = {{"/model.index", table_of_parts(std::span(parts).subspan(1))}};
  // A header starts with the number of shards.
  const int count = parts.size() > 2 && parts[2].size() > 1 ? parts[2][1] : 1;
  for (int shard = 0; shard < std::min(count, kMostFuzzedShards); ++shard) {
    files[data_path("/model", shard, count)] = data;
  }
  return read_every_way(files, "/model");
}

Inputs bundle_seeds(const test::DiskImage& fixtures) {
  Inputs seeds;
  for (const auto& [path, bytes] : fixtures) {
    if (const std::optional<ShardName> data = parse_data_path(path)) {
      seeds.push_back(bytes + std::string(kPartSeparator) + parts_of_table(fixtures.at(index_path(data->prefix))));
    }
  }
  return seeds;
}

/// Only blocks far larger than a fuzzer's inputs are streamed, so this gives each piece to that decoder directly.
void stream_v1_pieces(std::span<const std::string_view> parts) {
  const auto first_block = [](const std::string& table) {
    return format::read_table_index(table.size(), ranges_of(table, 0)).at(0).handle;
  };
  if (parts.size() < 2) {
    return;
  }
  const std::string head = table_of_parts(parts.first(2));
  for (const TensorInfo& tensor : format::decode_v1_listing(head.substr(0, first_block(head).size))) {
    const format::ValueField* field = format::value_field(tensor.dtype);
    const std::string key = format::slice_key(tensor.name, tensor.slices[0]);
    const std::size_t position = std::ranges::find(parts, key) - parts.begin();
    if (field == nullptr || position + 1 >= parts.size()) {
      continue;
    }
    const std::string table = table_of_parts(parts.subspan(position, 2));
    const std::int64_t count = volume(resolve(tensor.slices[0], tensor.shape));
    if (field->coding == format::ValueField::Coding::kFixed) {
      const auto run = format::find_v1_plain_numbers(first_block(table), key, *field, count, ranges_of(table, 0));
      require(!run || run->crc == crc32c(table.substr(run->offset, run->size)),
              "numbers have the CRC derived for them");
      continue;
    }
    const auto segments = format::scan_v1_block(first_block(table), key, *field, count, ranges_of(table, 0));
    for (const format::Segment& segment : segments.value_or(std::vector<format::Segment>())) {
      format::decode_v1_segment(*field, table.substr(segment.values.offset, segment.values.size), segment.count,
                                allocate_tensor(tensor.dtype, {segment.count}).data());
    }
  }
}

bool run_v1(std::string_view input) {
  const std::vector<std::string_view> shards = split_parts(input, kShardSeparator);
  const int count = static_cast<int>(std::min<std::size_t>(shards.size(), kMostFuzzedShards));
  test::DiskImage files;
  for (int shard = 0; shard < count; ++shard) {
    files[v1_shard_path("/model", shard, count)] = table_of_parts(split_parts(shards[shard]));
  }
  const bool all_are_read = read_every_way(files, v1_pattern("/model", count));
  stream_v1_pieces(split_parts(shards[0]));
  return all_are_read;
}

Inputs v1_seeds(const test::DiskImage& fixtures) {
  Inputs seeds;
  for (const auto& [path, bytes] : fixtures) {
    if (!format::ends_like_table(bytes) || path.ends_with(kIndexSuffix)) {
      continue;
    }
    if (const std::optional<ShardName> shard = parse_v1_shard_path(path); shard && shard->shard > 0) {
      seeds.back().append(kShardSeparator).append(parts_of_table(bytes));
    } else {
      seeds.push_back(parts_of_table(bytes));
    }
  }
  return seeds;
}

}  // namespace

const Target kTableTarget = {"table", run_table, table_seeds};
const Target kBundleTarget = {"bundle", run_bundle, bundle_seeds};
const Target kV1Target = {"v1", run_v1, v1_seeds};

}  // namespace tensorkeep::fuzz
