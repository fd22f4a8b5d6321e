#include "tools/common/destination.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <set>
#include <vector>

#include "checkpoint/open_checkpoint.h"
#include "core/text.h"
#include "engine/read/file_signatures.h"
#include "formats/file_names.h"
#include "formats/safetensors/safetensors_names.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tools/common/name_filter.h"
#include "tools/common/tool_input.h"

namespace tensorkeep {
namespace {

/// Whether writing a checkpoint called `name` may replace or remove its neighbour `file`. V1 and V2 checkpoints of one
/// name replace each other.
bool write_may_touch(const std::string& file, const std::string& name, Format format) {
  if (format == Format::kNpz) {
    return file == name;
  }
  if (format == Format::kSafetensors) {
    const std::string single = safetensors_single_path(name);
    return file == single || file == safetensors_index_path(single) || is_safetensors_shard_of(file, single);
  }
  const std::optional<ShardName> data = parse_data_path(file);
  const std::optional<ShardName> shard = data ? data : parse_v1_shard_path(file);
  return file == name || file == index_path(name) || (shard && shard->prefix == name);
}

std::vector<std::string> files_in_the_way(Storage& storage, const std::string& path, Format format) {
  const std::string folder = folder_of(path);
  const std::string name = base_name(path);
  std::vector<std::string> found;
  for (const std::string& file : storage.list(folder)) {
    if (write_may_touch(file, name, format)) {
      found.push_back(join_path(folder, file));
    }
  }
  std::ranges::sort(found);
  return found;
}

/// The canonical paths of the files that `source` reads.
std::set<std::string> canonical_files_of(const Reader& source) {
  const OpenCheckpoint& checkpoint = OpenCheckpoint::of(source);
  const FileTable& table = checkpoint.source().files();
  std::vector<std::string> paths = checkpoint.location().files;
  paths.push_back(source.format() == Format::kV2 ? index_path(source.path()) : source.path());
  for (const auto& [shard, size] : needed_file_sizes(source)) {
    paths.push_back(table.path(shard));
  }
  std::set<std::string> canonical;
  for (const std::string& path : paths) {
    canonical.insert(table.storage().canonical(path));
  }
  return canonical;
}

/// A V2 prefix may be called anything, but these endings promise something else.
void refuse_misleading_ending(std::string_view path) {
  static const NamePattern other_format(
      R"((?is).*\.(h5|hdf5|keras|pt|pth|npy|npz|onnx|pb|pkl|tflite|gguf|safetensors?))");
  static const NamePattern own_file(R"((?s).*\.(index|meta|data-\d{5}-of-\d{5}))");
  const bool is_own = own_file.matches(path);
  if (is_own || other_format.matches(path)) {
    throw InvalidArgumentError(fmt::format(
        "{}: {}. For a V2 prefix of just this name, ask for the format v2", path,
        is_own
            ? "a V2 checkpoint is named by its prefix, so leave the ending off"
            : "tensorkeep writes no such file; end the name in .safetensors or .npz, or give a prefix with no ending"));
  }
}

}  // namespace

Format parse_format(std::string_view name) {
  for (const Format format : {Format::kV1, Format::kV2, Format::kSafetensors, Format::kNpz}) {
    if (format_name(format) == name) {
      return format;
    }
  }
  throw InvalidArgumentError(fmt::format("{} is not a format; use v1, v2, safetensors or npz", quote(name)));
}

Format destination_format(std::string_view path, std::optional<Format> asked) {
  std::optional<Format> implied;
  if (safetensors_single_path(path).ends_with(kSafetensorsExtension)) {
    implied = Format::kSafetensors;
  } else if (path.ends_with(".npz")) {
    implied = Format::kNpz;
  }
  if (implied && asked && implied != asked) {
    throw InvalidArgumentError(fmt::format("{}: the name stands for the format {}, but {} was asked for", path,
                                           format_name(*implied), format_name(*asked)));
  }
  if (!implied && !asked) {
    refuse_misleading_ending(path);
  }
  return implied.value_or(asked.value_or(Format::kV2));
}

void check_destination(const std::string& path, Format format, std::span<const Reader> sources, bool force,
                       const IoOptions& io) {
  if (path.empty()) {
    throw InvalidArgumentError("the destination is empty");
  }
  const std::shared_ptr<Storage> storage = storage_for(path, io);
  if (path.ends_with('/') || is_folder(*storage, path)) {
    throw InvalidArgumentError(fmt::format("{}: the destination is a folder; name a checkpoint in it, such as {}", path,
                                           join_path(path, "model")));
  }
  if (force && sources.empty()) {
    return;
  }
  // Listed by the folder's canonical name, since "new/../model" leads somewhere only once "new" has been made.
  const std::string folder = folder_of(path);
  const std::vector<std::string> files = files_in_the_way(
      *storage, join_path(folder.empty() ? folder : storage->canonical(folder), base_name(path)), format);
  if (files.empty()) {
    return;
  }
  // Only V2 leaves a file of its own name in place.
  if (format != Format::kV2 && is_file(*storage, files.front()) &&
      sniff_file(*storage, files.front()) == FileContents::kStateFile) {
    throw InvalidArgumentError(fmt::format("{}: it is the state file of its folder; choose another destination", path));
  }
  for (const Reader& source : sources) {
    const std::set<std::string> read = canonical_files_of(source);
    if (std::ranges::any_of(files, [&](const std::string& file) { return read.contains(storage->canonical(file)); })) {
      throw InvalidArgumentError(fmt::format(
          "{}: writing here would overwrite the source {}; choose another destination", path, source.path()));
    }
  }
  if (!force) {
    throw IoError(fmt::format("{} already exists; to overwrite it, give --force (in Python, force=True)",
                              join_path(folder, base_name(files.front()))),
                  EEXIST);
  }
}

}  // namespace tensorkeep
