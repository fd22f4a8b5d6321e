#include <algorithm>

#include "formats/hdf5/records.h"

namespace tensorkeep::hdf5 {
namespace {

enum LayoutClass : unsigned { kCompact = 0, kContiguous = 1, kChunked = 2 };

std::optional<ByteCursor> find_message(const std::vector<Message>& messages, MessageType type) {
  const auto found = std::ranges::find(messages, type, &Message::type);
  if (found != messages.end() && found->is_shared) {
    throw_unsupported("a named datatype or another shared message");
  }
  return found == messages.end() ? std::nullopt : std::optional(found->body);
}

ByteCursor require_message(const std::vector<Message>& messages, MessageType type) {
  const std::optional<ByteCursor> body = find_message(messages, type);
  if (!body) {
    throw CorruptError("its HDF5 header lacks a part, so the file is damaged");
  }
  return *body;
}

/// The bytes of an element that was never written.
std::string read_fill_value(const std::vector<Message>& messages, std::uint64_t size) {
  if (std::optional<ByteCursor> body = find_message(messages, MessageType::kFillValue)) {
    const bool is_defined = body->take_byte() < 3 ? body->take_number(3) >> 16U != 0 : (body->take_byte() & 32U) != 0;
    if (is_defined && body->take_number(4) == size) {
      return body->take_bytes(size);
    }
  }
  std::string zeros(size, '\0');
  return zeros;
}

RunDecoder heap_strings(std::uint64_t base, std::uint64_t offset) {
  return [=](const ReadableFile& stored, std::int64_t first, std::int64_t count, void* out) {
    constexpr std::uint64_t kReferenceBytes = 16;
    File file(stored, base);
    ByteCursor references = file.at(offset - base + first * kReferenceBytes);
    for (std::int64_t index = 0; index < count; ++index) {
      static_cast<std::string*>(out)[index] = file.take_heap_string(references);
    }
  };
}

/// For values that lie side by side in `size` bytes at `offset`.
void place_values(const File& file, const Datatype& type, std::uint64_t offset, std::uint64_t size,
                  StoredArray& array) {
  if (size % type.size != 0 || size / type.size != static_cast<std::uint64_t>(element_count(array.info.shape))) {
    throw CorruptError("the size of its HDF5 storage does not fit its shape, so the file is damaged");
  }
  array.piece.offset = offset;
  array.piece.size = array.info.bytes = size;
  if (type.kind == Datatype::Kind::kPaddedString) {
    array.decode = decoder_of_runs(array.info.shape, padded_strings(offset, type.size));
  } else if (type.kind == Datatype::Kind::kHeapString) {
    array.decode = decoder_of_runs(array.info.shape, heap_strings(file.base(), offset));
  }
}

ChunkLayout read_chunk_layout(ByteCursor& body, const Datatype& type, const Shape& shape) {
  const std::size_t rank = body.take_byte();
  ChunkLayout layout{body.take_number(8), Shape(shape.size())};
  if (rank != shape.size() + 1) {
    throw_damaged("layout", body);
  }
  for (std::int64_t& size : layout.shape) {
    size = static_cast<std::int64_t>(body.take_number(4));
  }
  if (body.take_number(4) != type.size || std::ranges::count(layout.shape, 0) > 0) {
    throw_damaged("layout", body);
  }
  return layout;
}

}  // namespace

bool describe_dataset(File& file, const std::vector<Message>& messages, StoredArray& array) {
  const std::optional<Shape> shape = read_dataspace(require_message(messages, MessageType::kDataspace));
  array.info.shape = shape.value_or(Shape{0});
  ByteCursor type_body = require_message(messages, MessageType::kDatatype);
  const Datatype type = take_datatype(type_body);
  if (type.kind == Datatype::Kind::kOther) {
    throw UnsupportedError("its elements are of " + type.description + ", which no dtype stands for");
  }
  array.info.dtype = type.dtype;
  array.big_endian = type.big_endian;
  if (byte_size(type.dtype, array.info.shape) == 0) {
    return type.kind == Datatype::Kind::kOpaquePair;
  }

  ByteCursor body = require_message(messages, MessageType::kLayout);
  if (body.take_byte() != 3) {
    throw_unsupported("a data layout other than version 3");
  }
  const unsigned layout_class = body.take_byte();
  if (layout_class > kChunked) {
    throw_damaged("layout", body);
  }
  const std::uint64_t address = layout_class == kContiguous ? body.take_number(8) : kNoAddress;
  if (layout_class == kCompact) {
    const ByteCursor values = body.take_part(body.take_number(2));
    place_values(file, type, values.position(), values.left(), array);
  } else if (address != kNoAddress) {
    place_values(file, type, file.offset_of(address), body.take_number(8), array);
  } else if (holds_strings(type.dtype)) {
    throw_unsupported("strings in chunks, or never written");
  } else {
    // A contiguous dataset that was never written is like one without any chunk.
    ChunkLayout layout = layout_class == kChunked ? read_chunk_layout(body, type, array.info.shape) : ChunkLayout();
    layout.filters = find_message(messages, MessageType::kFilters);
    place_chunks(file, layout, read_fill_value(messages, type.size), array);
  }
  return type.kind == Datatype::Kind::kOpaquePair;
}

}  // namespace tensorkeep::hdf5
