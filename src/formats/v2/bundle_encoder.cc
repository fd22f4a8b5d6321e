#include <fmt/core.h>

#include <algorithm>

#include "codec/fingerprint.h"
#include "codec/wire.h"
#include "core/crc32c.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/v2/bundle.h"
#include "formats/v2/bundle_fields.h"
#include "tensor/box.h"

namespace tensorkeep::format {
namespace {

bool is_sliced(const BundleEntry& entry) { return entry.slice != nullptr && !entry.slice->empty(); }

/// Protobuf leaves out a number that is zero.
void add_unless_zero(protozero::pbf_writer& message, std::uint32_t field, std::uint64_t value) {
  if (value != 0) {
    message.add_uint64(field, value);
  }
}

/// Adds entries to a table in key order, and holds it to the limits that the decoder has.
class IndexEncoder {
 public:
  explicit IndexEncoder(const BundleHeader& header) {
    protozero::pbf_writer message(value_);
    add_unless_zero(message, header_field::kShards, header.shards);
    add_unless_zero(message, header_field::kEndianness, header.big_endian ? 1 : 0);
    message.add_message(header_field::kVersion, kVersionDef.data(), kVersionDef.size());
    emit("");
  }

  void add_piece(std::string_view key, DType dtype, const Shape& shape, const Piece& piece) {
    protozero::pbf_writer message = begin_entry(dtype, shape);
    add_unless_zero(message, entry_field::kShard, piece.file);
    add_unless_zero(message, entry_field::kOffset, piece.offset);
    add_unless_zero(message, entry_field::kSize, piece.size);
    if (const std::uint32_t crc = mask_crc(piece.checksums.whole.value_or(0)); crc != 0) {
      message.add_fixed32(entry_field::kCrc, crc);
    }
    if (!piece.checksums.chunks.empty()) {
      std::string crcs;
      for (const std::uint32_t crc : piece.checksums.chunks) {
        append_fixed(crcs, mask_crc(crc));
      }
      message.add_bytes(entry_field::kChunkCrcs, crcs);
      message.add_uint64(entry_field::kChunkSize, kChunkBytes);
    }
    if (piece.checksums.fingerprint) {
      message.add_message(entry_field::kFingerprint, encode_fingerprint(*piece.checksums.fingerprint));
    }
    emit(key);
  }

  void add_sliced_tensor(std::span<const BundleEntry* const> slices) {
    protozero::pbf_writer message = begin_entry(slices[0]->dtype, *slices[0]->shape);
    // Readers ignore this shard, but TensorFlow's merge writes it.
    add_unless_zero(message, entry_field::kShard, slices[0]->piece.file);
    for (const BundleEntry* entry : slices) {
      message.add_message(entry_field::kSlices, encode_slice(*entry->slice));
    }
    emit(slices[0]->name);
  }

  std::string finish() {
    table_.finish();
    check_size(bytes_.size());
    return std::move(bytes_);
  }

 private:
  static void check_size(std::uint64_t size) {
    if (size > limits::kIndexBytes) {
      throw UnsupportedError(fmt::format("the index would be past the limit of {}", size_text(limits::kIndexBytes)));
    }
  }

  protozero::pbf_writer begin_entry(DType dtype, const Shape& shape) {
    // Neighbours often share a shape.
    if (shape != last_shape_) {
      last_shape_ = shape;
      encoded_shape_ = encode_shape(shape);
    }
    protozero::pbf_writer message(value_);
    message.add_int32(entry_field::kDType, static_cast<std::int32_t>(dtype));
    message.add_message(entry_field::kShape, encoded_shape_);
    return message;
  }

  void emit(std::string_view key) {
    check_size(spelled_out_ += key.size() + value_.size());
    table_.add(key, value_);
    value_.clear();
  }

  std::string bytes_;
  TableBuilder table_{[this](std::string_view bytes) { bytes_ += bytes; }};
  std::string value_;
  std::uint64_t spelled_out_ = 0;
  Shape last_shape_;
  std::string encoded_shape_;
};

/// Calls `visit` with the entries of each tensor in turn.
template <typename Visit>
void for_each_tensor(std::span<const BundleEntry* const> by_name, const Visit& visit) {
  while (!by_name.empty()) {
    const auto end = std::find_if(by_name.begin() + 1, by_name.end(),
                                  [&](const BundleEntry* entry) { return entry->name != by_name[0]->name; });
    visit(std::span(by_name.begin(), end));
    by_name = {end, by_name.end()};
  }
}

}  // namespace

std::string encode_bundle_index(const BundleHeader& header, std::span<const BundleEntry> entries) {
  std::vector<const BundleEntry*> by_name(entries.size());
  std::ranges::transform(entries, by_name.begin(), [](const BundleEntry& entry) { return &entry; });
  if (!std::ranges::is_sorted(entries, {}, &BundleEntry::name)) {
    std::ranges::stable_sort(by_name, {}, &BundleEntry::name);
  }

  // The keys of slices start with a zero byte and sort as their tensors' names do, so they all come first.
  IndexEncoder encoder(header);
  for_each_tensor(by_name, [&](std::span<const BundleEntry* const> pieces) {
    if (!is_sliced(*pieces[0])) {
      return;
    }
    std::vector<std::pair<std::string, const BundleEntry*>> keyed;
    for (const BundleEntry* entry : pieces) {
      keyed.emplace_back(slice_key(entry->name, *entry->slice), entry);
    }
    std::ranges::sort(keyed);
    for (const auto& [key, entry] : keyed) {
      encoder.add_piece(key, entry->dtype, shape_of(resolve(*entry->slice, *entry->shape)), entry->piece);
    }
  });
  for_each_tensor(by_name, [&](std::span<const BundleEntry* const> pieces) {
    if (is_sliced(*pieces[0])) {
      encoder.add_sliced_tensor(pieces);
    } else {
      encoder.add_piece(pieces[0]->name, pieces[0]->dtype, *pieces[0]->shape, pieces[0]->piece);
    }
  });
  return encoder.finish();
}

}  // namespace tensorkeep::format
