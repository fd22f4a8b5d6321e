#include "formats/v2/bundle_source.h"

#include <algorithm>
#include <atomic>

#include "core/limits.h"
#include "engine/read/raw_reader.h"
#include "engine/read/segment_reader.h"
#include "formats/file_names.h"
#include "formats/v2/bundle.h"
#include "formats/v2/bundle_strings.h"
#include "storage/files.h"

namespace tensorkeep {
namespace {

format::BundleIndex load_bundle_index(Storage& storage, const std::string& path, const ReadableFile& file) {
  try {
    // Where a request is dear, one for the whole index beats one for each block.
    const std::uint64_t size = file.status().size;
    const bool at_once = !storage.traits().is_file_system && size <= limits::kIndexBytes;
    return format::read_bundle_index(size, at_once ? ranges_of(read_range(file, 0, size), 0) : ranges_of(file));
  } catch (const Error& error) {
    rethrow_about_file(storage, path, "", error);
  }
}

class BundleSource : public Source {
 public:
  BundleSource(const std::shared_ptr<Storage>& storage, const std::string& prefix)
      : index_path_(index_path(prefix)),
        index_file_(storage->open(index_path_)),
        index_(load_bundle_index(*storage, index_path_, *index_file_)),
        files_(storage, [prefix, shards = index_.header.shards](
                            std::uint32_t shard) { return data_path(prefix, static_cast<int>(shard), shards); }),
        numbers_(files_, index_.header.big_endian) {}

  /// Opens the data files now, since an open file outlives an overwrite or a removal.
  void hold_data_files() const { files_.hold(index_.header.shards); }

  /// Whether the data files opened so far are known to be this index's: it was still in place once they were open.
  bool confirm_data_files() const {
    const std::size_t opened = files_.opened_count();
    if (opened != confirmed_files_ && replaced()) {
      return false;
    }
    confirmed_files_ = opened;
    return true;
  }

  const format::Catalogue& catalogue() const override { return index_.catalogue; }
  const FileTable& files() const override { return files_; }

  bool stores_plain_numbers() const override { return !index_.header.big_endian; }

  bool replaced() const override { return !has_version(files_.storage(), index_path_, index_file_->status().version); }

  void read(std::span<const PieceRead> reads, const ReadOptions& options, Progress& progress) const override {
    // The data of a later save has the same names, and an unchecked read has no checksum to notice that by.
    if (!options.verify_partial_reads && !confirm_data_files()) {
      throw NotFoundError(index_path_ + ": it was replaced before all its data files were opened");
    }
    const auto is_text = [](const PieceRead& read) { return holds_strings(read.tensor->dtype); };
    if (std::ranges::none_of(reads, is_text)) {
      numbers_.read(reads, options, progress);
      return;
    }
    std::vector<PieceRead> texts;
    std::vector<PieceRead> numbers;
    std::ranges::partition_copy(reads, std::back_inserter(texts), std::back_inserter(numbers), is_text);
    numbers_.read(numbers, options, progress);
    const int threads = thread_count(options.io.threads, files_.storage().traits().concurrency);
    parallel_for(texts.size(), threads, [&](std::size_t index, Scratch&) {
      const PieceRead& read = texts[index];
      try {
        read_strings(read, threads, progress);
      } catch (const Error& error) {
        files_.rethrow_about(read.piece->file, read.tensor->name, error);
      }
    });
  }

 private:
  void read_strings(const PieceRead& read, int threads, Progress& progress) const {
    const format::Piece& piece = *read.piece;
    const DType dtype = read.tensor->dtype;
    const std::shared_ptr<const ReadableFile> file = files_.open(piece.file);
    const bool is_large = piece.size > format::kLargePieceBytes;
    const format::RangeReader ranges = is_large ? cancellable_ranges_of(*file, progress)
                                                : ranges_of(read_range(*file, piece.offset, piece.size), piece.offset);
    const auto scan = [&] {
      return format::scan_strings(dtype, piece, element_count(*read.shape), index_.header.big_endian, ranges);
    };
    const auto decode = [dtype](std::string_view lengths, std::string_view values, std::int64_t count, void* out) {
      format::decode_strings(dtype, lengths, values, {static_cast<std::string*>(out), static_cast<std::size_t>(count)});
    };
    if (is_large) {
      read_segments(read, scans_.get(&piece, scan), ranges, decode, threads, progress);
    } else {
      read_segments(read, scan(), ranges, decode, threads, progress);
    }
  }

  std::string index_path_;
  /// Kept open so that no later index can get its inode, and with it perhaps its version.
  std::unique_ptr<ReadableFile> index_file_;
  format::BundleIndex index_;
  FileTable files_;
  mutable std::atomic<std::size_t> confirmed_files_ = SIZE_MAX;
  RawReader numbers_;
  OnceMap<const format::Piece*, std::vector<format::Segment>> scans_;
};

}  // namespace

std::unique_ptr<Source> open_bundle(const std::shared_ptr<Storage>& storage, const std::string& prefix) {
  // A save may commit between the opening of the index and that of the data. If saves keep winning that race, the
  // reader is handed over as it is, and its reads say that it was replaced.
  constexpr int kAttempts = 16;
  for (int attempt = 1;; ++attempt) {
    auto source = std::make_unique<BundleSource>(storage, prefix);
    if (!storage->traits().is_file_system) {
      return source;
    }
    source->hold_data_files();
    if (attempt == kAttempts || source->confirm_data_files()) {
      return source;
    }
  }
}

}  // namespace tensorkeep
