#include "tensorkeep/restore_ops.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/reader_cache.h"
#include "folder/inventory.h"
#include "formats/file_names.h"
#include "platform/wildcard.h"
#include "saver/mismatches.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensor/box.h"

namespace tensorkeep::train {
namespace {

/// Those shards of a V1 pattern that exist, or the file of that very name.
std::vector<std::string> v1_files_named(Storage& storage, const std::string& path) {
  if (is_file(storage, path)) {
    return {path};
  }
  std::vector<std::string> files;
  if (const std::optional<ShardName> pattern = parse_v1_pattern(base_name(path))) {
    for (const FolderFile& file : Inventory::around(storage, save_path_of(path)).at(save_path_of(path)).files) {
      if (file.role == FileRole::kShard && file.count == pattern->count && parse_v1_shard_path(file.path)) {
        files.push_back(file.path);
      }
    }
  }
  std::ranges::sort(files);
  return files;
}

/// The files, or else the folders, that `pattern` matches. At each level, what exists as written comes first.
std::vector<std::string> expand_file_pattern(Storage& storage, const std::string& pattern, bool folders) {
  const bool has_wildcards = pattern.find_first_of("*?[") != std::string::npos;
  if (folders && (!has_wildcards || is_folder(storage, pattern))) {
    return {pattern};
  }
  if (!has_wildcards) {
    return v1_files_named(storage, pattern);
  }
  const std::string wanted = base_name(pattern);
  std::vector<std::string> matches;
  for (const std::string& parent : expand_file_pattern(storage, folder_of(pattern), true)) {
    const std::string literal = join_path(parent, wanted);
    const std::vector<std::string> as_written = !folders                      ? v1_files_named(storage, literal)
                                                : is_folder(storage, literal) ? std::vector{literal}
                                                                              : std::vector<std::string>();
    matches.insert(matches.end(), as_written.begin(), as_written.end());
    for (const std::string& path : as_written.empty() ? paths_in_folder(storage, parent) : std::vector<std::string>()) {
      // What accompanies a checkpoint or is not yet published is none of its files.
      if (parse_file_name(path).role <= FileRole::kShard && matches_wildcard(wanted, base_name(path)) &&
          is_folder(storage, path) == folders) {
        matches.push_back(path);
      }
    }
  }
  std::ranges::sort(matches);
  return matches;
}

/// Whether `reader` has every element that is asked for. What differs in dtype or shape counts as there, to be
/// reported.
bool holds_all_of(const Reader& reader, const RestoreRequest& request) {
  const TensorInfo* stored = reader.find(request.name);
  const ShapeAndSlice& wanted = request.shape_and_slice;
  if (stored == nullptr || stored->slices.empty() || (!wanted.slice.empty() && wanted.shape != stored->shape)) {
    return stored != nullptr;
  }
  std::vector<Box> boxes;
  try {
    for (const Slice& slice : stored->slices) {
      boxes.push_back(resolve(slice, stored->shape));
    }
  } catch (const InvalidArgumentError&) {
    return true;  // Reading says what is wrong with the file.
  }
  return find_overlap(boxes) || !find_hole(resolve(wanted.slice, stored->shape), boxes);
}

}  // namespace

Tensor restore_slice(std::string_view file_pattern, const RestoreRequest& request, int preferred_shard,
                     const ReaderCache& cache) {
  if (preferred_shard < -1) {
    throw InvalidArgumentError(fmt::format("preferred_shard must be -1 or more, not {}", preferred_shard));
  }
  CachedReaders& readers = CachedReaders::of(cache);
  const std::shared_ptr<Storage> storage = storage_for(file_pattern, readers.options().io);
  const std::string pattern(file_pattern);
  const std::vector<std::string> files = expand_file_pattern(*storage, pattern, false);
  if (files.empty()) {
    const bool is_v2 = is_file(*storage, index_path(pattern));
    throw NotFoundError(fmt::format("{}: no file matches{}", pattern,
                                    is_v2 ? "; it is the prefix of a V2 checkpoint, which restore_v2 reads" : ""));
  }
  if (preferred_shard >= 0 && static_cast<std::size_t>(preferred_shard) < files.size()) {
    const std::string& file = files[preferred_shard];
    if (const Reader reader = readers.open(storage, {Format::kV1, file, {file}}); holds_all_of(reader, request)) {
      return read_as_requested(reader, {&request, 1})[0];
    }
  }
  return read_as_requested(readers.open(storage, {Format::kV1, pattern, files}), {&request, 1})[0];
}

std::vector<Tensor> restore_v2(std::string_view prefix, std::span<const RestoreRequest> requests,
                               const ReaderCache& cache) {
  CachedReaders& readers = CachedReaders::of(cache);
  const std::shared_ptr<Storage> storage = storage_for(prefix, readers.options().io);
  Location location{Format::kV2, std::string(prefix)};
  if (!is_file(*storage, index_path(prefix))) {
    location = {Format::kV1, location.path, v1_files_named(*storage, location.path)};
    if (location.files.empty()) {
      throw NotFoundError(fmt::format("{}: there is neither a V2 index nor a V1 file of this name", prefix));
    }
  }
  return read_as_requested(readers.open(storage, location), requests);
}

}  // namespace tensorkeep::train
