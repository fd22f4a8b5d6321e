// The formats that are only read.

#include <algorithm>

#include "codec/saved_model.h"
#include "codec/zip.h"
#include "exercise.h"
#include "formats/archive/member_storage.h"
#include "reliability/simulated_disk.h"
#include "storage/paths.h"
#include "targets.h"
#include "tensorkeep/reader.h"

namespace tensorkeep::fuzz {
namespace {

constexpr std::string_view kOtherFormats = "/other-formats/";

/// A few bytes may rightly stand for a gigabyte, which is more than the fuzzer may allocate.
bool read_if_small(const test::DiskImage& files, const std::string& path) {
  constexpr std::uint64_t kMostElements = 1 << 16;
  test::SimulatedDisk disk(files);
  const Reader reader = Reader::open(path, {.io = disk.io()});
  const auto is_small = [](const TensorInfo& tensor) {
    std::uint64_t elements = 1;
    for (const std::int64_t size : tensor.shape) {
      elements = std::min(elements, kMostElements + 1) * std::min<std::uint64_t>(size, kMostElements + 1);
    }
    return elements <= kMostElements && tensor.bytes <= 16 * kMostElements;
  };
  return std::ranges::all_of(reader.tensors(), is_small) && read_every_way(files, path);
}

bool run_file(std::string_view input) { return read_if_small({{"/file", std::string(input)}}, "/file"); }

bool run_saved_model(std::string_view input) {
  format::find_restored_tensors(input);
  succeeds([&] { run_file(input); });
  return true;
}

Inputs files_ending_in(const test::DiskImage& fixtures, std::initializer_list<std::string_view> endings) {
  Inputs seeds;
  for (const auto& [path, bytes] : fixtures) {
    if (path.starts_with(kOtherFormats) &&
        std::ranges::any_of(endings, [&name = path](auto one) { return name.ends_with(one); })) {
      seeds.push_back(bytes);
    }
  }
  return seeds;
}

/// The parts are the names and contents of members. They get their checksums here, so that mutations reach the parsers.
bool run_members(std::string_view input) {
  const std::vector<std::string_view> parts = split_parts(input);
  std::string zip;
  format::ZipEncoder encoder([&](std::string_view bytes) { zip += bytes; });
  for (std::size_t name = 0; name + 1 < parts.size(); name += 2) {
    encoder.add_member(parts[name], parts[name + 1].size(), [&] { encoder.append(parts[name + 1]); });
  }
  encoder.finish();
  return run_file(zip);
}

std::string members_of(const test::DiskImage& fixtures, std::string_view name) {
  MemberStorage members(std::make_shared<test::SimulatedDisk>(fixtures));
  std::string parts;
  for (const std::uint32_t member : members.add_zip(join_path(kOtherFormats, name))) {
    parts.append(members.member(member).name).append(kPartSeparator);
    parts.append(members.read_whole(member, UINT64_MAX)).append(kPartSeparator);
  }
  return parts;
}

/// The first part is the index, and the others are the names and contents of shards.
bool run_shard_index(std::string_view input) {
  const std::vector<std::string_view> parts = split_parts(input);
  test::DiskImage files = files_of_parts(std::span(parts).subspan(1));
  files["/index"] = parts[0];
  return read_if_small(files, "/index");
}

Inputs shard_index_seeds(const test::DiskImage& fixtures) {
  const auto with_shards = [&](std::string seed, std::initializer_list<std::string_view> shards) {
    for (const std::string_view shard : shards) {
      seed.append(kPartSeparator)
          .append(shard)
          .append(kPartSeparator)
          .append(fixtures.at(join_path(kOtherFormats, shard)));
    }
    return seed;
  };
  return {with_shards(fixtures.at(join_path(kOtherFormats, "sharded.weights.json")),
                      {"sharded_00000.weights.h5", "sharded_00001.weights.h5"}),
          with_shards(R"({"weight_map": {"numpy": "legacy.pt"}})", {"legacy.pt"})};
}

}  // namespace

using Files = const test::DiskImage&;

const Target kHdf5Target{"hdf5", run_file, [](Files files) {
                           return files_ending_in(files, {"features.h5", "listed.h5"});
                         }};
const Target kKerasTarget{"keras", run_members, [](Files files) { return Inputs{members_of(files, "model.keras")}; }};
const Target kPickleTarget{"pickle", run_file, [](Files files) {
                             return files_ending_in(files, {"legacy.pt", "first.pth", "objects.npy"});
                           }};
const Target kPyTorchTarget{"pytorch", run_members, [](Files files) { return Inputs{members_of(files, "zipped.pt")}; }};
const Target kNumpyTarget{"numpy", run_file, [](Files files) {
                            return files_ending_in(files, {"fortran.npy", ".npz"});
                          }};
const Target kGraphDefTarget{"graphdef", run_file, [](Files files) { return files_ending_in(files, {".pb"}); }};
const Target kSavedModelTarget{"saved_model", run_saved_model,
                               [](Files files) { return Inputs{files.at("/tf2.19-v2-saved-model/saved_model.pb")}; }};
const Target kTfLiteTarget{"tflite", run_file, [](Files files) { return files_ending_in(files, {".tflite"}); }};
const Target kArchiveTarget{"archive", run_file, [](Files files) {
                              return files_ending_in(files, {".zip", ".tar", ".gz"});
                            }};
const Target kShardIndexTarget{"shard_index", run_shard_index, shard_index_seeds};

}  // namespace tensorkeep::fuzz
