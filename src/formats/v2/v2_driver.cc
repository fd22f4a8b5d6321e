#include <set>

#include "core/limits.h"
#include "formats/file_names.h"
#include "formats/table_file.h"
#include "formats/v2/bundle.h"
#include "formats/v2/bundle_source.h"
#include "formats/v2/bundle_writer.h"

namespace tensorkeep {
namespace {

bool is_bundle_index(const FileHead& file) {
  return file.is_blank() || format::first_table_tag(file.bytes) == format::kV2IndexTag || has_table_footer(file);
}

std::vector<std::string> data_files_of(Storage& storage, const std::string& path, bool only_needed) {
  const std::unique_ptr<ReadableFile> index = storage.open(path);
  const int count = format::read_bundle_header(index->status().size, ranges_of(*index)).shards;
  std::set<int> shards;
  if (only_needed || count > limits::kShards) {
    const format::Catalogue catalogue = format::read_bundle_index(index->status().size, ranges_of(*index)).catalogue;
    for (std::size_t tensor = 0; tensor < catalogue.tensors().size(); ++tensor) {
      for (const format::Piece& piece : catalogue.pieces(tensor)) {
        shards.insert(static_cast<int>(piece.file));
      }
    }
  } else {
    while (std::ssize(shards) < count) {
      shards.insert(shards.end(), static_cast<int>(shards.size()));
    }
  }
  std::vector<std::string> files;
  files.reserve(shards.size());
  for (const int shard : shards) {
    files.push_back(data_path(path.substr(0, path.size() - kIndexSuffix.size()), shard, count));
  }
  return files;
}

constexpr ShardScheme kBundleShards{
    .index_suffix = kIndexSuffix,
    // The index holds only a count, so other names are those of a higher count. Readers open only the shards in use.
    .shard_path = [](std::string_view path, int shard, int count,
                     int generation) { return data_path(path, shard, count + generation); },
    .parse_shard = parse_data_path,
    .location =
        [](const std::string& path, int) {
          return Location{Format::kV2, path};
        },
    .is_index = is_bundle_index,
    .read_index = data_files_of,
};

constexpr FormatWriter kBundleWriter{
    .write = write_bundle, .holds_slices = true, .holds_objects = true, .reuses_files = true};

}  // namespace

extern constexpr FormatDriver kV2Driver{
    .format = Format::kV2,
    .name = "v2",
    .is_cut_short = [](const FileHead& index) { return !has_table_footer(index); },
    .open = [](const std::shared_ptr<Storage>& storage, const Location& at) { return open_bundle(storage, at.path); },
    .shards = &kBundleShards,
    .writer = &kBundleWriter,
    .is_tensorflows = true,
    .is_preferred = true,
};

}  // namespace tensorkeep
