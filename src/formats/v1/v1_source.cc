#include "formats/v1/v1_source.h"

#include <algorithm>

#include "core/limits.h"
#include "core/once_map.h"
#include "engine/read/raw_reader.h"
#include "engine/read/segment_reader.h"
#include "formats/v1/tensor_slices.h"
#include "formats/v1/v1_catalogue.h"
#include "platform/fork.h"

namespace tensorkeep {
namespace {

/// A block of a V1 file in memory, with its entries by key.
class LoadedBlock {
 public:
  LoadedBlock(const format::Piece& piece, const format::RangeReader& ranges)
      : file_(piece.file),
        offset_(piece.offset),
        contents_(format::read_block({piece.offset, piece.size}, ranges, limits::kV1BlockBytes)) {
    std::uint64_t key_bytes = 0;
    for (format::BlockCursor entry(contents_); entry.next();) {
      if ((key_bytes += entry.key().size()) > format::kMostKeyExpansion * contents_.size()) {
        throw UnsupportedError("the keys of a block expand past their limit");
      }
      entries_.emplace_hint(entries_.end(), entry.key(), entry.value());
    }
  }

  bool holds(const format::Piece& piece) const { return piece.file == file_ && piece.offset == offset_; }
  std::size_t size() const { return contents_.size(); }

  std::string_view entry(const std::string& key) const {
    const auto found = entries_.find(key);
    if (found == entries_.end()) {
      throw CorruptError("a piece of it is listed but not stored");
    }
    return found->second;
  }

 private:
  std::uint32_t file_;
  std::uint64_t offset_;
  std::string contents_;
  std::map<std::string, std::string_view> entries_;
};

class V1Source : public Source {
 public:
  V1Source(const std::shared_ptr<Storage>& storage, std::vector<std::string> paths)
      : paths_(std::move(paths)),
        files_(storage, [this](std::uint32_t file) { return paths_[file]; }),
        listing_(read_v1_catalogue(files_, paths_.size())) {}

  const format::Catalogue& catalogue() const override { return listing_.catalogue; }
  const FileTable& files() const override { return files_; }
  bool replaced() const override { return files_.any_replaced(); }

  void read(std::span<const PieceRead> reads, const ReadOptions& options, Progress& progress) const override {
    std::map<std::pair<std::uint32_t, std::uint64_t>, std::vector<const PieceRead*>> by_block;
    std::vector<PieceRead> plain;
    for (const PieceRead& read : reads) {
      if (const format::Piece* numbers = plain_numbers_of(read)) {
        plain.emplace_back(read).piece = numbers;
      } else {
        by_block[{read.piece->file, read.piece->offset}].push_back(&read);
      }
    }
    numbers_.read(plain, options, progress);

    std::vector<std::span<const PieceRead* const>> tasks;
    tasks.reserve(by_block.size());
    for (const auto& [block, sharing] : by_block) {
      tasks.emplace_back(sharing);
    }
    const int threads = thread_count(options.io.threads, files_.storage().traits().concurrency);
    parallel_for(tasks.size(), threads, [&](std::size_t index, Scratch&) {
      std::shared_ptr<const LoadedBlock> block;
      for (const PieceRead* read : tasks[index]) {
        try {
          read_piece(*read, block, threads, progress);
        } catch (const Error& error) {
          files_.rethrow_about(read->piece->file, read->tensor->name, error);
        }
      }
    });
  }

 private:
  /// Above this size a block is streamed instead of loaded. TensorFlow never makes one so large for several pieces.
  static constexpr std::uint64_t kStreamedBlockBytes = std::uint64_t{1} << 20U;

  /// A large piece of floats is bare numbers within its block, and can be read as those of V2 are. Null for any other.
  const format::Piece* plain_numbers_of(const PieceRead& read) const {
    const format::Piece& piece = *read.piece;
    const format::ValueField& field = *format::value_field(read.tensor->dtype);
    if (piece.size <= kStreamedBlockBytes || field.coding != format::ValueField::Coding::kFixed) {
      return nullptr;
    }
    const std::optional<format::Piece>& found = plain_pieces_.get(&piece, [&]() -> std::optional<format::Piece> {
      try {
        const std::optional<format::ByteRun> run =
            format::find_v1_plain_numbers({piece.offset, piece.size}, listing_.key_of(*read.tensor, read.slice), field,
                                          element_count(*read.shape), ranges_of(*files_.open(piece.file)));
        return run ? std::optional(format::Piece{piece.file, run->offset, run->size, {run->crc}}) : std::nullopt;
      } catch (const Error& error) {
        files_.rethrow_about(piece.file, read.tensor->name, error);
      }
    });
    return found ? &*found : nullptr;
  }

  /// `block` is the piece's block if an earlier read has loaded it, and is set if this one does.
  void read_piece(const PieceRead& read, std::shared_ptr<const LoadedBlock>& block, int threads,
                  Progress& progress) const {
    const format::Piece& piece = *read.piece;
    const format::ValueField& field = *format::value_field(read.tensor->dtype);
    const std::string key = listing_.key_of(*read.tensor, read.slice);
    const std::int64_t count = element_count(*read.shape);
    const std::shared_ptr<const ReadableFile> file = files_.open(piece.file);
    const format::RangeReader ranges = cancellable_ranges_of(*file, progress);

    if (piece.size > kStreamedBlockBytes && field.coding != format::ValueField::Coding::kFixed) {
      const auto scan = [&] { return format::scan_v1_block({piece.offset, piece.size}, key, field, count, ranges); };
      if (const auto& segments = scans_.get(&piece, scan)) {
        const auto decode = [&field](std::string_view, std::string_view values, std::int64_t size, void* out) {
          format::decode_v1_segment(field, values, size, out);
        };
        read_segments(read, *segments, ranges, decode, threads, progress);
        return;
      }
    }
    if (!block) {
      block = load_block(piece, ranges);
    }
    const std::string_view values = format::v1_piece_values(block->entry(key));
    decode_and_deliver(read, 0, count, [&](void* out) { format::decode_v1_values(field, values, count, out); });
    progress.advance(read.bytes_of(read.wanted_count()));
  }

  /// Remembers the last small block, since a loop over small tensors asks for each block hundreds of times in a row.
  std::shared_ptr<const LoadedBlock> load_block(const format::Piece& piece, const format::RangeReader& ranges) const {
    std::unique_lock lock(mutex_);
    if (last_block_ && last_block_->holds(piece)) {
      return last_block_;
    }
    lock.unlock();
    auto block = std::make_shared<const LoadedBlock>(piece, ranges);
    if (block->size() <= kStreamedBlockBytes) {
      lock.lock();
      last_block_ = block;
    }
    return block;
  }

  std::vector<std::string> paths_;
  FileTable files_;
  V1Catalogue listing_;
  RawReader numbers_{files_};
  OnceMap<const format::Piece*, std::optional<format::Piece>> plain_pieces_;
  OnceMap<const format::Piece*, std::optional<std::vector<format::Segment>>> scans_;
  mutable Mutex mutex_;
  mutable std::shared_ptr<const LoadedBlock> last_block_;
};

}  // namespace

std::unique_ptr<Source> open_v1_files(const std::shared_ptr<Storage>& storage, std::vector<std::string> paths) {
  const bool is_sharded = paths.size() > 1;
  auto source = std::make_unique<V1Source>(storage, std::move(paths));
  // Nothing in a shard ties it to the others, so they belong together only if all were there at one moment.
  if (is_sharded && source->replaced()) {
    throw NotFoundError(source->files().path(0) + ": the checkpoint was replaced or removed while it was being opened");
  }
  return source;
}

}  // namespace tensorkeep
