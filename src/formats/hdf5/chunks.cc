#include <fmt/core.h>

#include <algorithm>

#include "codec/checksums.h"
#include "codec/wire.h"
#include "core/memory.h"
#include "core/text.h"
#include "formats/archive/inflater.h"
#include "formats/common/format_limits.h"
#include "formats/hdf5/records.h"
#include "storage/files.h"
#include "tensor/copy.h"

namespace tensorkeep::hdf5 {
namespace {

enum class Filter : std::uint16_t { kGzip = 1, kShuffle = 2, kFletcher32 = 3 };

/// In the order in which they were applied.
std::vector<Filter> read_filters(ByteCursor body) {
  constexpr std::uint64_t kFirstWithOwnName = 256;
  const bool is_padded = body.take_byte() == 1;
  std::vector<Filter> filters(body.take_byte());
  body.skip(is_padded ? 6 : 0);
  for (Filter& filter : filters) {
    const std::uint64_t id = body.take_number(2);
    const std::uint64_t name_bytes = is_padded || id >= kFirstWithOwnName ? body.take_number(2) : 0;
    body.skip(2);
    const std::uint64_t settings = body.take_number(2);
    const std::string name = body.take_bytes(name_bytes);
    body.skip(4 * round_up(settings, is_padded ? 2 : 1));
    filter = static_cast<Filter>(id);
    if (filter < Filter::kGzip || filter > Filter::kFletcher32) {
      throw_unsupported(fmt::format("the filter {} (number {})", quote(name.substr(0, name.find('\0'))), id));
    }
    if (std::ranges::count(filters, filter) > 1) {
      throw_unsupported("one filter twice");
    }
  }
  return filters;
}

/// Whether the last four bytes are the Fletcher checksum of the others, taken as big-endian pairs.
bool has_fletcher32(std::string_view bytes) {
  constexpr std::uint64_t kModulus = 65535;
  if (bytes.size() < 4) {
    return false;
  }
  const auto stored = format::load_fixed<std::uint32_t>(&bytes[bytes.size() - 4]);
  bytes.remove_suffix(4);
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    low += static_cast<unsigned char>(bytes[at]) * 256U;
    low += at + 1 < bytes.size() ? static_cast<unsigned char>(bytes[at + 1]) : 0;
    high += low;
    if (at % 65536 == 0) {
      low %= kModulus;
      high %= kModulus;
    }
  }
  return low % kModulus == (stored & UINT16_MAX) % kModulus && high % kModulus == (stored >> 16U) % kModulus;
}

/// The shuffle filter stores the first bytes of all elements, then the second ones, and so on.
std::string unshuffled(const std::string& bytes, std::size_t width) {
  std::string elements = bytes;
  const std::size_t count = bytes.size() / width;
  for (std::size_t byte = 0; byte < width; ++byte) {
    for (std::size_t index = 0; index < count; ++index) {
      elements[index * width + byte] = bytes[byte * count + index];
    }
  }
  return elements;
}

struct Chunk {
  /// The row-major position of its first element in the dataset.
  std::int64_t position;
  std::uint64_t offset;
  std::uint32_t size;
  /// A bit for each filter that was not applied to it.
  std::uint32_t skipped_filters;
};

struct ChunkedDataset {
  Shape shape;
  Shape chunk_shape;
  std::vector<Filter> filters;
  /// By position.
  std::vector<Chunk> chunks;
  std::string fill;
  bool big_endian;
  /// Whether every element is in a chunk.
  bool is_complete = false;

  void operator()(const ReadableFile& file, const Box& box, const MutableTensorView& out) const {
    if (!is_complete) {
      copy_elements({out.dtype, out.shape, fill.data(), Strides(shape.size(), 0), big_endian}, out);
    }
    if (chunks.empty()) {
      return;
    }
    Box first = box;
    for (std::size_t axis = 0; axis < box.size(); ++axis) {
      first[axis].start -= first[axis].start % chunk_shape[axis];
    }
    const std::int64_t end = end_position(box, shape);
    for (auto chunk = std::ranges::lower_bound(chunks, first_position(first, shape), {}, &Chunk::position);
         chunk != chunks.end() && chunk->position < end; ++chunk) {
      const Box held = box_of(*chunk);
      if (const std::optional<Box> common = intersect(held, box)) {
        const std::string bytes = load(file, *chunk, byte_size(out.dtype, chunk_shape));
        copy_elements(
            subview(TensorView{out.dtype, chunk_shape, bytes.data(), {}, big_endian}, relative_to(*common, held)),
            subview(out, relative_to(*common, box)));
      }
    }
  }

  /// A chunk at the edge reaches past the dataset.
  Box box_of(const Chunk& chunk) const {
    Box box = whole_box(chunk_shape);
    std::int64_t rest = chunk.position;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      box[axis].start = rest % shape[axis];
    }
    return box;
  }

  std::string load(const ReadableFile& file, const Chunk& chunk, std::uint64_t size) const {
    std::string bytes = read_range(file, chunk.offset, chunk.size);
    for (std::size_t index = filters.size(); index-- > 0;) {
      if ((chunk.skipped_filters >> index & 1U) != 0) {
        continue;
      }
      if (filters[index] == Filter::kGzip) {
        // A checksum may have been appended before the compression.
        std::string inflated(std::min<std::uint64_t>(size + 4, bytes.size() * kMostDeflateRatio), '\0');
        inflated.resize(inflate_zlib(bytes, inflated));
        bytes = std::move(inflated);
      } else if (filters[index] == Filter::kShuffle) {
        bytes = unshuffled(bytes, fill.size());
      } else if (has_fletcher32(bytes)) {
        bytes.resize(bytes.size() - 4);
      } else {
        throw format::checksum_failure(chunk.offset, chunk.size);
      }
    }
    if (bytes.size() != size) {
      throw CorruptError(
          fmt::format("its chunk at offset {} has the wrong size, so the file is damaged", chunk.offset));
    }
    return bytes;
  }

  static constexpr std::uint64_t kMostDeflateRatio = 1032;
};

void read_chunk_index(File& file, std::uint64_t address, ChunkedDataset& dataset) {
  const std::size_t rank = dataset.shape.size();
  file.walk_tree(address, 8 + 8 * (rank + 1), [&](ByteCursor key, std::uint64_t child) {
    Chunk chunk{0, file.offset_of(child), static_cast<std::uint32_t>(key.take_number(4)),
                static_cast<std::uint32_t>(key.take_number(4))};
    for (std::size_t axis = 0; axis < rank; ++axis) {
      const std::uint64_t start = key.take_number(8);
      if (start >= static_cast<std::uint64_t>(dataset.shape[axis]) || start % dataset.chunk_shape[axis] != 0) {
        throw_damaged("index of chunks", key);
      }
      chunk.position = chunk.position * dataset.shape[axis] + static_cast<std::int64_t>(start);
    }
    if (chunk.offset > INT64_MAX || (!dataset.chunks.empty() && chunk.position <= dataset.chunks.back().position)) {
      throw_damaged("index of chunks", key);
    }
    dataset.chunks.push_back(chunk);
  });
}

}  // namespace

void place_chunks(File& file, const ChunkLayout& layout, std::string fill, StoredArray& array) {
  ChunkedDataset dataset{array.info.shape, layout.shape, {}, {}, std::move(fill), array.big_endian};
  if (layout.tree_address != kNoAddress) {
    const std::uint64_t chunk_bytes = byte_size(array.info.dtype, layout.shape);
    if (chunk_bytes > limits::kHdf5ChunkBytes) {
      throw UnsupportedError(fmt::format("its chunks of {} are past the limit of {}", size_text(chunk_bytes),
                                         size_text(limits::kHdf5ChunkBytes)));
    }
    dataset.filters = layout.filters ? read_filters(*layout.filters) : std::vector<Filter>();
    read_chunk_index(file, layout.tree_address, dataset);
    std::uint64_t needed = 1;
    for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
      needed *= (dataset.shape[axis] - 1) / layout.shape[axis] + 1;
    }
    dataset.is_complete = dataset.chunks.size() == needed;
    array.decoded_bytes = chunk_bytes * dataset.chunks.size();
  }

  std::uint64_t end = 0;
  std::uint32_t skipped = 0;
  array.piece.offset = dataset.chunks.empty() ? 0 : std::ranges::min(dataset.chunks, {}, &Chunk::offset).offset;
  for (const Chunk& chunk : dataset.chunks) {
    end = std::max(end, chunk.offset + chunk.size);
    skipped |= chunk.skipped_filters;
  }
  array.piece.size = end - array.piece.offset;
  // A zlib stream ends with a checksum of its own.
  for (std::size_t index = 0; index < dataset.filters.size(); ++index) {
    array.is_checked |= dataset.filters[index] != Filter::kShuffle && (skipped >> index & 1U) == 0;
  }
  array.decode = std::move(dataset);
}

}  // namespace tensorkeep::hdf5
