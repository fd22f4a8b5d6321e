#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "codec/fingerprint.h"
#include "codec/wire.h"
#include "core/crc32c.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/v2/bundle.h"
#include "formats/v2/bundle_fields.h"
#include "tensor/box.h"
#include "tensor/dtypes.h"

namespace tensorkeep::format {
namespace {

BundleHeader decode_header(BlockCursor& entry) {
  if (!entry.next() || !entry.key().empty()) {
    throw CorruptError("it has no header entry");
  }
  BundleHeader header;
  for_each_field(entry.value(), [&](protozero::pbf_reader& message) {
    switch (message.tag_and_type()) {
      case varint_field(header_field::kShards):
        header.shards = message.get_int32();
        break;
      case varint_field(header_field::kEndianness):
        header.big_endian = message.get_uint64() != 0;
        break;
      case bytes_field(header_field::kVersion):
        check_version(get_bytes(message));
        break;
      case bytes_field(header_field::kShards):
        throw CorruptError("it is a V1 checkpoint and not a V2 index; open it under a name without '.index'");
      default:
        message.skip();
    }
  });
  if (header.shards < 0) {
    throw CorruptError(fmt::format("its header claims {} shards", header.shards));
  }
  return header;
}

/// Chunk CRCs are an optional aid: where they do not add up to the entry's own CRC, that one alone decides.
void adopt_chunk_crcs(Piece& piece, std::string_view stored) {
  if (stored.size() != chunk_count(piece.size) * sizeof(std::uint32_t)) {
    return;
  }
  std::vector<std::uint32_t> chunks(chunk_count(piece.size));
  for (std::size_t index = 0; index < chunks.size(); ++index) {
    chunks[index] = unmask_crc(load_fixed<std::uint32_t>(stored.data() + index * sizeof(std::uint32_t)));
  }
  if (combine_chunks(chunks, piece.size) == piece.checksums.whole) {
    piece.checksums.chunks = std::move(chunks);
  }
}

/// Fills the dtype, shape and slices of `info` as far as it gets, and returns where the entry's own bytes lie.
Piece decode_entry(std::string_view bytes, TensorInfo& info) {
  Piece piece{.checksums = {.whole = unmask_crc(0)}};
  std::string_view chunk_crcs;
  std::uint64_t chunk_size = 0;
  info.dtype = DType{};
  for_each_field(bytes, [&](protozero::pbf_reader& message) {
    switch (message.tag_and_type()) {
      case varint_field(entry_field::kDType):
        info.dtype = static_cast<DType>(message.get_int32());
        break;
      case bytes_field(entry_field::kShape):
        info.shape = decode_shape(get_bytes(message));
        break;
      case varint_field(entry_field::kShard):
        piece.file = message.get_uint32();
        break;
      case varint_field(entry_field::kOffset):
        piece.offset = message.get_uint64();
        break;
      case varint_field(entry_field::kSize):
        piece.size = message.get_uint64();
        break;
      case fixed32_field(entry_field::kCrc):
        piece.checksums.whole = unmask_crc(message.get_fixed32());
        break;
      case bytes_field(entry_field::kSlices):
        add_stored_slice(info, decode_slice(get_bytes(message)));
        break;
      case bytes_field(entry_field::kChunkCrcs):
        chunk_crcs = get_bytes(message);
        break;
      case varint_field(entry_field::kChunkSize):
        chunk_size = message.get_uint64();
        break;
      case bytes_field(entry_field::kFingerprint):
        piece.checksums.fingerprint = decode_fingerprint(get_bytes(message));
        break;
      default:
        message.skip();
    }
  });
  if (piece.offset > INT64_MAX || piece.size > INT64_MAX) {
    throw CorruptError("its entry has a negative offset or size");
  }
  if (chunk_size == kChunkBytes) {
    adopt_chunk_crcs(piece, chunk_crcs);
  }
  return piece;
}

void check_piece_size(DType dtype, const Shape& shape, const Piece& piece) {
  // A string takes at least the one byte of its length.
  if (holds_strings(dtype) ? piece.size < static_cast<std::uint64_t>(element_count(shape))
                           : piece.size != byte_size(dtype, shape)) {
    throw CorruptError(
        fmt::format("its entry gives {} for {} {}", counted(piece.size, "byte"), dtype_name(dtype), shape_text(shape)));
  }
}

/// Turns the entries of an index into a catalogue. They come in key order, so pieces precede their tensors.
class CatalogueBuilder {
 public:
  explicit CatalogueBuilder(Catalogue& catalogue) : catalogue_(catalogue) {}

  void add(std::string_view key, std::string_view value) {
    if (key[0] == '\0' && key.find(std::string_view("\0\1", 2), 1) != std::string_view::npos) {
      unclaimed_pieces_.emplace_hint(unclaimed_pieces_.end(), key, value);
      return;
    }
    TensorInfo info{.name = std::string(key)};
    pieces_.clear();
    if (std::exception_ptr defect = defect_of([&] { describe(value, info); })) {
      catalogue_.add_unreadable(std::move(info), std::move(defect));
    } else {
      catalogue_.add(std::move(info), pieces_);
    }
  }

 private:
  void describe(std::string_view value, TensorInfo& info) {
    Piece own = decode_entry(value, info);
    require_known_dtype(info.dtype);
    const std::uint64_t bytes_in_memory = byte_size(info.dtype, info.shape);
    if (info.slices.empty()) {
      check_piece_size(info.dtype, info.shape, own);
      pieces_.push_back(std::move(own));
    }
    for (const Slice& slice : info.slices) {
      pieces_.push_back(claim_piece(info, slice));
    }
    if (holds_strings(info.dtype)) {
      for (const Piece& piece : pieces_) {
        info.bytes += piece.size;
      }
    } else {
      info.bytes = bytes_in_memory;
    }
  }

  Piece claim_piece(const TensorInfo& tensor, const Slice& slice) {
    const Shape shape = shape_of(resolve(slice, tensor.shape));
    const auto entry = unclaimed_pieces_.extract(slice_key(tensor.name, slice));
    if (entry.empty()) {
      throw CorruptError(fmt::format("its slice {} is listed twice or has no entry", slice_text(slice)));
    }
    TensorInfo described;
    Piece piece = decode_entry(entry.mapped(), described);
    if (described.dtype != tensor.dtype || described.shape != shape) {
      throw CorruptError(fmt::format("its slice {} is stored as {} {}", slice_text(slice), dtype_name(described.dtype),
                                     shape_text(described.shape)));
    }
    check_piece_size(tensor.dtype, shape, piece);
    return piece;
  }

  Catalogue& catalogue_;
  std::map<std::string, std::string> unclaimed_pieces_;
  std::vector<Piece> pieces_;
};

std::vector<TableBlock> read_bundle_blocks(std::uint64_t file_size, const RangeReader& read) {
  std::vector<TableBlock> blocks = read_table_index(file_size, read);
  if (blocks.empty()) {
    throw CorruptError("it has no header entry");
  }
  return blocks;
}

}  // namespace

BundleHeader read_bundle_header(std::uint64_t file_size, const RangeReader& read) {
  const std::string contents = read_block(read_bundle_blocks(file_size, read)[0].handle, read, limits::kIndexBytes);
  BlockCursor entry(contents);
  return decode_header(entry);
}

BundleIndex read_bundle_index(std::uint64_t file_size, const RangeReader& read) {
  if (file_size > limits::kIndexBytes) {
    throw UnsupportedError(fmt::format("its {} are past the limit of {} for an index", size_text(file_size),
                                       size_text(limits::kIndexBytes)));
  }
  // Compression and shared prefixes together must not let a small file fill the memory.
  const std::uint64_t budget = std::min(limits::kIndexBytes, 4 * kMostKeyExpansion * file_size);
  std::uint64_t spelled_out = 0;

  const std::vector<TableBlock> blocks = read_bundle_blocks(file_size, read);
  BundleIndex index;
  // Few entries are shorter than this, and room that is never used costs next to nothing.
  constexpr std::uint64_t kShortEntryBytes = 24;
  constexpr std::uint64_t kMostReserved = std::uint64_t{1} << 18U;
  index.catalogue.reserve(std::min(file_size / kShortEntryBytes, kMostReserved));
  CatalogueBuilder builder(index.catalogue);
  std::string last_key;
  for (const TableBlock& block : blocks) {
    const std::string contents = read_block(block.handle, read, budget);
    BlockCursor entry(contents);
    if (&block == blocks.data()) {
      index.header = decode_header(entry);
    }
    while (entry.next()) {
      if (entry.key() <= last_key) {
        throw CorruptError(fmt::format("its entry {} is repeated or out of order", quote(entry.key())));
      }
      if ((spelled_out += entry.key().size() + entry.value().size()) > budget) {
        throw UnsupportedError(fmt::format("its entries expand past the limit of {}", size_text(budget)));
      }
      last_key = entry.key();
      builder.add(entry.key(), entry.value());
    }
  }
  return index;
}

}  // namespace tensorkeep::format
