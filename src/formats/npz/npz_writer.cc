#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "codec/checksums.h"
#include "codec/json_walk.h"
#include "codec/npy.h"
#include "codec/wire.h"
#include "codec/zip.h"
#include "core/parallel.h"
#include "core/text.h"
#include "engine/driver.h"
#include "engine/write/export_plan.h"
#include "formats/common/array_source.h"
#include "formats/numpy/numpy_files.h"

namespace tensorkeep {
namespace {

/// NumPy finds an array by its name with or without ".npy", so of 'a' and 'a.npy' it would give 'a' for both.
void refuse_ambiguous_npz_names(const WritePlan& plan) {
  std::unordered_set<std::string_view> stems;
  for (const WriteItem& item : plan.items) {
    if (const std::string_view name = item.name(); name.ends_with(".npy")) {
      stems.insert(name.substr(0, name.rfind('.')));
    }
  }
  for (const WriteItem& item : plan.items) {
    if (stems.contains(item.name())) {
      throw UnsupportedError(fmt::format("{}: npz cannot hold both {} and {}, which NumPy takes for one name",
                                         plan.path, quote(item.name()), quote(item.name() + ".npy")));
    }
  }
}

void write_npz_archive(const WritePlan& plan, WritableFile& file) {
  std::uint64_t total = 0;
  for (const WriteItem& item : plan.items) {
    total += item.bytes();
  }
  Progress progress(plan.options.io, total);
  std::uint64_t written = 0;
  const auto put = [&](std::string_view bytes) {
    if (!bytes.empty()) {
      file.write(std::exchange(written, written + bytes.size()), bytes);
    }
  };
  std::string small_writes;
  format::ZipEncoder zip([&](std::string_view bytes) {
    if (small_writes.size() + bytes.size() <= format::kChunkBytes) {
      small_writes += bytes;
      return;
    }
    put(std::exchange(small_writes, {}));
    put(bytes);
  });
  for (const WriteItem& item : plan.items) {
    const std::string header = format::npy_header(item.dtype(), item.shape()).value();
    zip.add_member(item.name() + ".npy", header.size() + item.bytes(), [&] {
      zip.append(header);
      item.for_each_batch([&](const void* elements, std::int64_t count) {
        const std::size_t size = count * element_size(item.dtype());
        zip.append({static_cast<const char*>(elements), size});
        progress.advance(size);
      });
    });
  }
  zip.finish();
  put(small_writes);
}

std::string npz_obstacle(std::string_view name, DType dtype, const Shape& shape) {
  constexpr std::size_t kNumpyRank = 64;
  if (!format::npy_header(dtype, {})) {
    return fmt::format("it is {}", dtype_name(dtype));
  }
  if (!format::is_utf8(name)) {
    return "its name is not UTF-8";
  }
  if (name.find('\0') != std::string_view::npos) {
    return "its name has a NUL character";
  }
  if (name.size() + std::string_view(".npy").size() > format::kLongestZipName) {
    return "its name is too long";
  }
  // Programs that unpack archives take either slash, and a letter with a colon, for part of a path.
  std::string as_path(name);
  std::ranges::replace(as_path, '\\', '/');
  if (as_path.starts_with('/') || ('/' + as_path).find("/../") != std::string::npos || as_path.find(":/") == 1) {
    return "unpacking the archive would take its name for a path outside the folder";
  }
  return shape.size() > kNumpyRank ? fmt::format("it has more than {} axes", kNumpyRank) : "";
}

std::string write_npz(WritePlan plan, Staging& staging) {
  prepare_export(plan, npz_obstacle);
  refuse_ambiguous_npz_names(plan);
  if (assign_shards(plan, false) > 1) {
    throw InvalidArgumentError(fmt::format("{}: npz is always one file, so it cannot be sharded", plan.path));
  }
  staging.begin(0);
  const std::unique_ptr<WritableFile> file = staging.create(0, 0);
  write_npz_archive(plan, *file);
  file->close();
  return staging.publish(nullptr);
}

/// A zip archive of nothing but arrays. Among other files they are an archive's contents, unless its name says npz.
bool is_npz(const FileHead& file) {
  const auto is_array = [](const std::string& name) { return name.ends_with(numpy::kExtension); };
  const std::vector<std::string> names = zip_names(file.file, file.bytes);
  return begins_as_zip(file.bytes) && (std::ranges::all_of(names, is_array) ||
                                       (file.path.ends_with(".npz") && std::ranges::any_of(names, is_array)));
}

constexpr FormatWriter kNpzWriter{.write = write_npz, .obstacle = npz_obstacle};

}  // namespace

extern constexpr FormatDriver kNpzDriver{
    .format = Format::kNpz,
    .name = "npz",
    .extension = ".npz",
    .recognises = is_npz,
    .open = open_with<numpy::parse_npz>,
    .writer = &kNpzWriter,
};

}  // namespace tensorkeep
