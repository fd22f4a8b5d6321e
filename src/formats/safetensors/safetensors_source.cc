#include "formats/safetensors/safetensors_source.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/limits.h"
#include "core/text.h"
#include "engine/read/raw_reader.h"
#include "formats/safetensors/safetensors.h"
#include "formats/safetensors/safetensors_names.h"
#include "storage/files.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

using format::SafetensorsEntry;
using format::SafetensorsIndex;

SafetensorsIndex load_safetensors_index(Storage& storage, const std::string& path, const ReadableFile& file) {
  try {
    if (file.status().size > limits::kSafetensorsHeaderBytes) {
      throw UnsupportedError(fmt::format("an index of {} bytes is past the limit of {}", file.status().size,
                                         limits::kSafetensorsHeaderBytes));
    }
    return format::decode_safetensors_index(read_range(file, 0, file.status().size));
  } catch (const Error& error) {
    rethrow_about_file(storage, path, "", error);
  }
}

class SafetensorsSource : public Source {
 public:
  SafetensorsSource(const std::shared_ptr<Storage>& storage, std::string path)
      : path_(std::move(path)),
        files_(storage, [this](std::uint32_t shard) { return shard_paths_.at(shard); }),
        numbers_(files_) {
    std::vector<SafetensorsEntry> entries = is_safetensors_index_path(path_) ? read_shards() : read_single_file();
    catalogue_.reserve(entries.size());
    for (SafetensorsEntry& entry : entries) {
      if (entry.defect) {
        catalogue_.add_unreadable(std::move(entry.info), entry.defect);
      } else {
        catalogue_.add(std::move(entry.info), {&entry.piece, 1});
      }
    }
  }

  const std::set<std::string>& metadata_keys() const { return metadata_keys_; }

  const format::Catalogue& catalogue() const override { return catalogue_; }
  const FileTable& files() const override { return files_; }
  bool stores_plain_numbers() const override { return true; }
  bool replaced() const override { return !has_version(files_.storage(), path_, opened_->status().version); }

  void read(std::span<const PieceRead> reads, const ReadOptions& options, Progress& progress) const override {
    numbers_.read(reads, options, progress);
  }

 private:
  std::vector<SafetensorsEntry> read_single_file() {
    shard_paths_ = {path_};
    opened_ = files_.open(0);
    return read_header(0, std::nullopt);
  }

  std::vector<SafetensorsEntry> read_shards() {
    opened_ = files_.storage().open(path_);
    const SafetensorsIndex index = load_safetensors_index(files_.storage(), path_, *opened_);
    std::vector<SafetensorsEntry> entries;
    for (const SafetensorsIndex::Shard& shard : index.shards) {
      shard_paths_.push_back(join_path(folder_of(path_), shard.file));
      add_shard(shard, static_cast<std::uint32_t>(shard_paths_.size() - 1), entries);
    }
    std::ranges::sort(entries, {}, [](const SafetensorsEntry& entry) -> const std::string& { return entry.info.name; });
    return entries;
  }

  /// A shard that is missing or damaged costs only its own tensors.
  void add_shard(const SafetensorsIndex::Shard& shard, std::uint32_t number, std::vector<SafetensorsEntry>& entries) {
    std::vector<SafetensorsEntry> stored;
    std::exception_ptr defect;
    try {
      stored = read_header(number, shard.header_crc);
    } catch (const IoError&) {
      throw;
    } catch (const Error&) {
      defect = std::current_exception();
    }
    auto next = stored.begin();
    for (const std::string& name : shard.tensors) {
      next = std::find_if(next, stored.end(), [&](const SafetensorsEntry& entry) { return entry.info.name >= name; });
      if (next != stored.end() && next->info.name == name) {
        next->piece.file = number;
        entries.push_back(std::move(*next++));
      } else {
        entries.push_back({{name, DType{}}, {}, defect ? defect : absent_from(number)});
      }
    }
  }

  std::exception_ptr absent_from(std::uint32_t shard) const {
    return std::make_exception_ptr(CorruptError(fmt::format(
        "the index puts it in {}, which does not have it; the two may be from different saves", shard_paths_[shard])));
  }

  std::vector<SafetensorsEntry> read_header(std::uint32_t shard, std::optional<std::uint32_t> expected_header_crc) {
    try {
      const std::shared_ptr<const ReadableFile> file = files_.open(shard);
      format::SafetensorsHeader header = format::read_safetensors_header(file->status().size, ranges_of(*file));
      if (expected_header_crc && header.header_crc && header.header_crc != expected_header_crc) {
        throw CorruptError("it is from another save than the index");
      }
      metadata_keys_.insert(header.metadata_keys.begin(), header.metadata_keys.end());
      return std::move(header.entries);
    } catch (const Error& error) {
      files_.rethrow_about(shard, "", error);
    }
  }

  std::string path_;
  std::vector<std::string> shard_paths_;
  FileTable files_;
  /// The file at `path_`, kept open so that no later one can get its inode, and with it perhaps its version.
  std::shared_ptr<const ReadableFile> opened_;
  format::Catalogue catalogue_;
  std::set<std::string> metadata_keys_;
  RawReader numbers_;
};

}  // namespace

std::unique_ptr<Source> open_safetensors(const std::shared_ptr<Storage>& storage, const std::string& path) {
  // A save may commit between the opening of the index and that of a shard.
  constexpr int kAttempts = 16;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    auto source = std::make_unique<SafetensorsSource>(storage, path);
    if (!is_safetensors_index_path(path) || !source->replaced()) {
      return source;
    }
  }
  throw NotFoundError(fmt::format("{}: the checkpoint was replaced each time that it was opened", path));
}

std::set<std::string> safetensors_metadata_keys(const Source& source) {
  const auto* safetensors = dynamic_cast<const SafetensorsSource*>(&source);
  return safetensors == nullptr ? std::set<std::string>() : safetensors->metadata_keys();
}

}  // namespace tensorkeep
