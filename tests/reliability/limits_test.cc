#include "core/limits.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <filesystem>
#include <fstream>

#include "codec/object_graph.h"
#include "codec/wire.h"
#include "core/crc32c.h"
#include "formats/file_names.h"
#include "formats/v1/tensor_slices_encoding.h"
#include "formats/v2/bundle.h"
#include "formats/v2/bundle_fields.h"
#include "reliability/counts.h"
#include "reliability/simulated_disk.h"
#include "support/fixtures.h"

namespace tensorkeep::test {
namespace {

constexpr std::int64_t kHuge = std::int64_t{1} << 40;

using TableEntries = std::vector<std::pair<std::string, std::string>>;

std::string table_with(const TableEntries& entries) {
  std::string table;
  format::TableBuilder builder([&](std::string_view bytes) { table += bytes; });
  for (const auto& [key, value] : entries) {
    builder.add(key, value);
  }
  builder.finish();
  return table;
}

std::string repeated(std::string_view text, std::size_t times) {
  std::string all;
  for (; times > 0; --times) {
    all += text;
  }
  return all;
}

std::string varints(std::initializer_list<std::uint64_t> numbers) {
  std::string bytes;
  for (const std::uint64_t number : numbers) {
    format::append_varint(bytes, number);
  }
  return bytes;
}

/// A V2 checkpoint with a hundred bytes of data and one tensor, whose entry ends in `more_fields`.
DiskImage bundle_claiming(DType dtype, const Shape& shape, std::int64_t size, const std::string& more_fields = "") {
  std::string entry;
  protozero::pbf_writer fields(entry);
  fields.add_int32(format::entry_field::kDType, static_cast<int>(dtype));
  fields.add_message(format::entry_field::kShape, format::encode_shape(shape));
  fields.add_int64(format::entry_field::kSize, size);
  return {{"model.index", table_with({{"", "\x08\x01"}, {"x", entry + more_fields}})},
          {data_path("model", 0, 1), varints({kHuge}) + std::string(94, '\0')}};
}

/// A V2 checkpoint of one tensor of `shape`, whose first `count` rows are slices that all point to the same bytes.
DiskImage bundle_of_rows(const Shape& shape, std::int64_t count, int shards = 1) {
  const std::string row(shape[1], 'r');
  std::vector<Slice> slices(count);
  std::vector<format::BundleEntry> entries;
  for (std::int64_t index = 0; index < count; ++index) {
    slices[index] = {{index, 1}, {}};
    entries.push_back({"x", DType::kUInt8, &shape, &slices[index], {.size = row.size(), .checksums = {crc32c(row)}}});
  }
  return {{"model.index", format::encode_bundle_index({.shards = shards}, entries)}, {data_path("model", 0, 1), row}};
}

DiskImage v1_claiming(DType dtype, const Shape& shape) {
  const TensorInfo tensor{"x", dtype, shape, {Slice(shape.size())}};
  return {{"model", table_with({{"", format::encode_v1_listing({&tensor, 1})},
                                {format::slice_key("x", tensor.slices[0]), ""}})}};
}

std::string block_with_trailer(std::string bytes, char type) {
  bytes += type;
  format::append_fixed(bytes, mask_crc(crc32c(bytes)));
  return bytes;
}

/// The end of a table whose index is the block of `size` bytes at its start.
std::string footer_after(std::uint64_t size) {
  std::string footer = varints({0, 0, 0, size});
  footer.resize(format::kTableFooterBytes - 8);
  return footer + table_with({}).substr(table_with({}).size() - 8);
}

DiskImage table_of_one_block(const std::string& block, char type) {
  return {{"model.index", block_with_trailer(block, type) + footer_after(block.size())}};
}

/// An index block in which each key is the one before it and one byte more.
std::string block_of_growing_keys(std::uint64_t count) {
  std::string block = std::string(count, 'k');
  block = varints({0, count, 2}) + block + varints({0, 0});
  for (std::uint64_t entry = 1; entry < count; ++entry) {
    const std::string handle = varints({entry * format::kBlockTrailerBytes, 0});
    block += varints({count + entry - 1, 1, handle.size()}) + "k" + handle;
  }
  return block + std::string(4, '\0');
}

DiskImage table_of_growing_keys(std::uint64_t count) {
  const std::uint64_t start = count * format::kBlockTrailerBytes;
  const std::string block = block_of_growing_keys(count);
  std::string footer = footer_after(0);
  const std::string handles = varints({start, 0, start, block.size()});
  footer.replace(0, handles.size(), handles);
  return {{"model.index", std::string(start, '\0') + block_with_trailer(block, 0) + footer}};
}

DiskImage checkpoint_with_graph(const std::string& graph) {
  SimulatedDisk disk;
  write_all("/model", {{std::string(train::kObjectGraphKey), tensor_of<std::string>({graph}, {})}}, {.io = disk.io()});
  return disk.state().image();
}

DiskImage safetensors_claiming(std::uint64_t header_size, const std::string& header) {
  std::string bytes;
  format::append_fixed(bytes, header_size);
  return {{"model.safetensors", bytes + header}};
}

DiskImage safetensors_with(const std::string& header) { return safetensors_claiming(header.size(), header); }

std::string safetensors_entry(const std::string& sizes, std::int64_t bytes) {
  return fmt::format(R"({{"x":{{"dtype":"U8","shape":[{}],"data_offsets":[0,{}]}}}})", sizes, bytes);
}

struct Excess {
  std::string what;
  /// A part of the message, which shows that it is refused for this and not for some flaw in the making.
  std::string cause;
  DiskImage files;
  /// What to open; the empty name is the folder.
  std::string name = "model";
  /// Bytes that take no room on the disk, between the first file's start and `tail`.
  std::uint64_t sparse_size = 0;
  std::string tail{};
};

std::vector<Excess> all_excesses() {
  const std::uint64_t past_index = limits::kIndexBytes + 1;
  const std::uint64_t past_header = limits::kSafetensorsHeaderBytes + 1;
  const std::uint64_t table_size = past_index + format::kBlockTrailerBytes;
  return {
      {"a V2 rank past the limit", "rank is past", bundle_claiming(DType::kUInt8, Shape(limits::kRank + 1, 1), 1)},
      {"a V1 rank past the limit", "rank is past", v1_claiming(DType::kUInt8, Shape(limits::kRank + 1, 1))},
      {"too many slices", "more slices",
       bundle_claiming(DType::kUInt8, {1}, 0, repeated({"\x3a\x00", 2}, limits::kSlicesPerTensor + 1))},
      {"a V2 index past the limit",
       "past the limit",
       {{"model.index", ""}},
       "model",
       table_size,
       footer_after(past_index)},
      {"a V1 index past the limit", "past the limit", {{"model", ""}}, "model", table_size, footer_after(past_index)},
      {"a state file past the limit",
       "past the limit",
       {{"checkpoint", "model_checkpoint_path: '"}},
       "",
       limits::kStateFileBytes + 1},
      {"a state file nested without end", "checkpoint: ", {{"checkpoint", repeated("a {", 1'000'000)}}, ""},
      {"too many objects", "limit", checkpoint_with_graph(repeated({"\x0a\x00", 2}, format::kMostGraphNodes + 1))},
      {"huge V2 numbers", "bytes are needed", bundle_claiming(DType::kUInt8, {kHuge}, kHuge)},
      {"a huge V2 shape for few bytes", "entry gives", bundle_claiming(DType::kUInt8, {kHuge}, 100)},
      {"a shape that overflows", "too many", bundle_claiming(DType::kFloat32, {kHuge, kHuge}, 0)},
      {"a huge count of V2 strings", "bytes are needed", bundle_claiming(DType::kString, {kHuge}, kHuge)},
      {"one huge string", "damaged", bundle_claiming(DType::kString, {}, 100)},
      {"one huge variant", "claims", bundle_claiming(DType::kVariant, {}, 100)},
      {"a huge tensor with one small slice", "none of them holds", bundle_of_rows({kHuge, 8}, 1)},
      {"slices that all point to the same bytes", "over and over", bundle_of_rows({4096, 1 << 20}, 4096)},
      {"a huge count of shards", "of-2147483647", bundle_of_rows({2, 8}, 2, INT32_MAX)},
      {"huge V1 numbers", "calls for", v1_claiming(DType::kFloat32, {kHuge})},
      {"a huge count of V1 strings", "calls for", v1_claiming(DType::kString, {kHuge})},
      {"one V1 shard of 99,999",
       "00001-of-99999",
       {{"model-00000-of-99999", table_with({{"", format::encode_v1_listing({})}})}}},
      {"a compressed block that claims a gigabyte", "impossible size",
       table_of_one_block(varints({1'000'000'000}) + "tiny", 1)},
      {"keys that expand to gigabytes", "past the limit", table_of_growing_keys(50'000)},
      {"a safetensors header past the limit", "limit", safetensors_claiming(past_header, "{"), "", past_header + 8},
      {"a safetensors index past the limit", "limit", {{"model.safetensors.index.json", "{"}}, "", past_header},
      {"a huge safetensors header", "model.safetensors: ", safetensors_claiming(kHuge, "{}"), ""},
      {"a huge safetensors tensor", "bytes are needed",
       safetensors_with(safetensors_entry(std::to_string(kHuge), kHuge)), ""},
      {"a safetensors rank past the limit", "rank",
       safetensors_with(safetensors_entry(repeated("1,", limits::kRank) + "0", 0)), ""},
      {"a safetensors header nested without end",
       "model.safetensors: ", safetensors_with(R"({"x":{"y":)" + repeated("[", 1'000'000)), ""},
  };
}

void cap_resource(int resource, rlim_t value) {
  const rlimit limit{value, value};
  if (setrlimit(resource, &limit) != 0) {
    throw IoError("cannot set a limit", errno);
  }
}

/// Reads all that is at `path`, and exits with 0 only if that ends in one of our errors.
[[noreturn]] void exit_if_refused_under_caps(const std::string& path) {
  // Sanitizers reserve terabytes of address space, and take their time.
  if (TENSORKEEP_SANITIZED == 0) {
    cap_resource(RLIMIT_AS, rlim_t{1} << 30U);
    cap_resource(RLIMIT_CPU, 1);
  }
  try {
    read_all(path);
    train::read_object_graph(Reader::open(path));
  } catch (const Error& error) {
    fmt::print(stderr, "refused: {}\n", error.what());
    _exit(0);
  }
  _exit(1);
}

TEST(Limits, WhatIsPastThemOrClaimsHugeSizesIsRefusedInASecondOfProcessorTimeAndAGibibyte) {
  const std::vector<Excess> excesses = all_excesses();
  for (const Excess& excess : excesses) {
    const TemporaryFolder folder;
    for (const auto& [name, bytes] : excess.files) {
      set_contents(folder / name, bytes);
    }
    if (excess.sparse_size > 0) {
      const std::string path = folder / excess.files.begin()->first;
      std::filesystem::resize_file(path, excess.sparse_size);
      std::ofstream(path, std::ios::app | std::ios::binary) << excess.tail;
    }
    EXPECT_EXIT(exit_if_refused_under_caps(folder / excess.name), testing::ExitedWithCode(0), excess.cause)
        << excess.what;
  }
  print_counts("{} kinds of excess refused", excesses.size());
}

TEST(Limits, AreNoObstacleToWhatIsJustWithinThem) {
  SimulatedDisk disk;
  const Tensors deepest = {{"x", random_tensor(DType::kUInt8, Shape(limits::kRank, 1))}};
  for (const Format format : {Format::kV1, Format::kV2, Format::kSafetensors}) {
    EXPECT_EQ(read_all(write_all("/deep", deepest, {.io = disk.io(), .format = format}), {.io = disk.io()}), deepest);
  }

  const TemporaryFolder folder;
  for (const auto& [name, bytes] : bundle_of_rows({2, 1 << 20}, 2)) {
    set_contents(folder / name, bytes);
  }
  const std::vector<ReadRequest> requests(limits::kFreelySharedBytes >> 20U, {"x"});
  EXPECT_NO_THROW(Reader::open(folder / "model").check(requests));
}

[[noreturn]] void exit_if_shards_work_with_few_files(const std::string& path, Format format, int shards) {
  cap_resource(RLIMIT_NOFILE, 1024);
  Tensors tensors;
  for (int shard = 0; shard < shards; ++shard) {
    tensors.emplace(std::to_string(shard), tensor_of<int>({shard}, {1}));
  }
  const std::string saved = write_all(path, tensors, {.format = format, .shards = shards, .durable = false});
  const Reader reader = Reader::open(saved);
  std::vector<ReadRequest> requests;
  for (const TensorInfo& info : reader.tensors()) {
    requests.push_back({info.name});
  }
  _exit(std::ranges::equal(reader.read_many(requests), tensors, {}, {}, &Tensors::value_type::second) ? 0 : 1);
}

TEST(Limits, FiveThousandShardsAreWrittenAndReadWith1024OpenFiles) {
  constexpr int kShards = 5000;
  for (const Format format : {Format::kV1, Format::kV2, Format::kSafetensors}) {
    const TemporaryFolder folder;
    EXPECT_EXIT(exit_if_shards_work_with_few_files(folder / "model", format, kShards), testing::ExitedWithCode(0), "")
        << format_name(format);
    EXPECT_GE(folder.names().size(), kShards);
  }
}

}  // namespace
}  // namespace tensorkeep::test
