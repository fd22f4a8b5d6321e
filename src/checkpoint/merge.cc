#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>

#include "core/errors.h"
#include "core/limits.h"
#include "core/parallel.h"
#include "core/text.h"
#include "engine/read/file_table.h"
#include "engine/write/write_plan.h"
#include "folder/commit.h"
#include "folder/folder_state.h"
#include "formats/file_names.h"
#include "formats/v2/bundle.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "tensorkeep/restore_ops.h"

namespace tensorkeep::train {
namespace {

struct MergeInput {
  std::string prefix;
  std::string index_version;
  format::BundleIndex index;
};

struct MergedFile {
  std::string path;
  /// The end of the last piece in it.
  std::uint64_t needed = 0;
};

struct MergedBundle {
  std::vector<format::BundleEntry> entries;
  /// By new shard number.
  std::vector<MergedFile> files;
};

MergeInput read_merge_input(Storage& storage, const std::string& prefix) {
  const std::unique_ptr<ReadableFile> file = storage.open(index_path(prefix));
  return {prefix, file->status().version,
          with_context([&] { return index_path(prefix); },
                       [&] { return format::read_bundle_index(file->status().size, ranges_of(*file)); })};
}

void add_merge_input(const MergeInput& input, MergedBundle& merged) {
  const format::Catalogue& catalogue = input.index.catalogue;
  std::map<std::uint32_t, std::uint32_t> new_numbers;
  for (std::size_t position = 0; position < catalogue.tensors().size(); ++position) {
    const TensorInfo& tensor = catalogue.tensors()[position];
    const std::span<const format::Piece> pieces =
        with_context([&] { return fmt::format("{}: tensor {}", input.prefix, quote(tensor.name)); },
                     [&] { return catalogue.pieces(position); });
    for (std::size_t slice = 0; slice < pieces.size(); ++slice) {
      format::Piece piece = pieces[slice];
      const auto [number, is_new] = new_numbers.try_emplace(piece.file, merged.files.size());
      if (is_new) {
        merged.files.push_back({data_path(input.prefix, static_cast<int>(piece.file), input.index.header.shards)});
      }
      piece.file = number->second;
      merged.files[piece.file].needed = std::max(merged.files[piece.file].needed, piece.offset + piece.size);
      merged.entries.push_back({tensor.name, tensor.dtype, &tensor.shape,
                                tensor.slices.empty() ? nullptr : &tensor.slices[slice], std::move(piece)});
    }
  }
}

void check_merged_entries(const MergedBundle& merged) {
  const Slice whole;
  std::vector<PieceInfo> described;
  described.reserve(merged.entries.size());
  for (const format::BundleEntry& entry : merged.entries) {
    described.push_back({entry.name, entry.dtype, entry.shape, entry.slice == nullptr ? &whole : entry.slice});
  }
  check_pieces(described);
  if (merged.files.size() > limits::kShards) {
    throw UnsupportedError(fmt::format("{} shards are past the limit of {}", merged.files.size(), limits::kShards));
  }
}

bool try_merge_link(Storage& storage, const std::string& from, const std::string& to) {
  try {
    return storage.link(from, to);
  } catch (const IoError& error) {
    if (error.error_number() != EXDEV) {
      throw;
    }
    return false;
  }
}

void stage_merged_file(Storage& storage, const MergedFile& from, const std::string& to, bool durable,
                       Scratch& scratch) {
  const std::unique_ptr<ReadableFile> source = storage.open(from.path);
  const std::uint64_t size = source->status().size;
  with_context([&] { return from.path; }, [&] { require_range(size, 0, from.needed); });
  if (try_merge_link(storage, from.path, to)) {
    return;
  }
  const std::unique_ptr<WritableFile> copy = storage.create(to, size, durable);
  for (std::uint64_t offset = 0; offset < size;) {
    const std::span<char> bytes = scratch.take(std::min<std::uint64_t>(storage.traits().request_bytes, size - offset));
    with_context([&] { return from.path; }, [&] { read_exactly(*source, offset, bytes); });
    copy->write(offset, bytes);
    offset += bytes.size();
  }
  copy->close();
}

void publish_merged(Storage& storage, std::span<const MergeInput> inputs, const MergedBundle& merged,
                    const std::string& destination, const MergeOptions& options) {
  const int shards = std::max(static_cast<int>(merged.files.size()), 1);
  Commit commit(storage, destination, Format::kV2, options.durable);
  commit.begin(shards);
  if (merged.files.empty()) {
    write_file(storage, commit.shard_path(0), "", options.durable);
  }
  parallel_for(merged.files.size(), thread_count(options.io.threads), [&](std::size_t shard, Scratch& scratch) {
    stage_merged_file(storage, merged.files[shard], commit.shard_path(static_cast<int>(shard)), options.durable,
                      scratch);
  });
  for (const MergeInput& input : inputs) {
    if (storage.status(index_path(input.prefix)).value_or(FileStatus{}).version != input.index_version) {
      throw NotFoundError(fmt::format("{}: it was replaced or removed during the merge", input.prefix));
    }
  }
  commit.publish([&](int generation) {
    return format::encode_bundle_index({shards + generation, inputs[0].index.header.big_endian}, merged.entries);
  });
}

/// By name instead of through a listing, since thousands of inputs may share one folder.
void remove_merge_inputs(Storage& storage, std::span<const MergeInput> inputs, const MergeOptions& options) {
  std::set<std::string> folders;
  for (const MergeInput& input : inputs) {
    storage.remove(index_path(input.prefix));
    folders.insert(folder_of(input.prefix));
  }
  if (options.durable) {
    std::ranges::for_each(folders, [&](const std::string& folder) { storage.sync_folder(folder); });
  }
  for (const MergeInput& input : inputs) {
    storage.remove(notes_path(input.prefix));
    for (int shard = 0; shard < input.index.header.shards; ++shard) {
      storage.remove(data_path(input.prefix, shard, input.index.header.shards));
    }
  }
  for (const std::string& folder : folders) {
    if (options.delete_old_dirs && !folder.empty() && paths_in_folder(storage, folder).empty()) {
      remove_quietly(storage, folder);
    }
  }
}

}  // namespace

void merge_v2_checkpoints(std::span<const std::string> prefixes, std::string_view destination,
                          const MergeOptions& options) {
  const std::shared_ptr<Storage> storage = storage_for(destination, options.io);
  std::string target(destination);
  if (prefixes.empty() || base_name(target).empty()) {
    throw InvalidArgumentError(fmt::format("{}: a merge needs at least one checkpoint, and a prefix to go to", target));
  }
  const std::string resolved_target = resolved_checkpoint_path(*storage, target);
  std::vector<MergeInput> inputs;
  for (const std::string& prefix : prefixes) {
    if (resolved_checkpoint_path(*storage, prefix) == resolved_target) {
      throw InvalidArgumentError(fmt::format("{}: it cannot be both an input of a merge and its result", prefix));
    }
    inputs.push_back(read_merge_input(*storage, prefix));
    if (inputs.back().index.header.big_endian != inputs[0].index.header.big_endian) {
      throw InvalidArgumentError(fmt::format("{} and {} differ in byte order", prefixes[0], prefix));
    }
  }
  MergedBundle merged;
  for (const MergeInput& input : inputs) {
    add_merge_input(input, merged);
  }
  with_context([&] { return target; }, [&] { check_merged_entries(merged); });
  publish_merged(*storage, inputs, merged, target, options);
  with_context([&] { return target + ": the merged checkpoint is in place, but removing its inputs failed"; },
               [&] { remove_merge_inputs(*storage, inputs, options); });
}

}  // namespace tensorkeep::train
