#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codec/segments.h"
#include "codec/table.h"
#include "tensorkeep/reader.h"

/// Reading V1 files: tables whose first entry lists the tensors, and whose other entries each hold one piece.
/// Decoders throw CorruptError and name neither file nor tensor.
namespace tensorkeep::format {

/// How the elements of one dtype are held in a TensorProto.
struct ValueField {
  enum class Coding {
    /// Packed, with the very bytes that the numbers have in memory.
    kFixed,
    /// Packed varints: signed numbers sign-extended to 64 bits, a float16 as its bit pattern.
    kVarint,
    /// One field for each element.
    kBytes,
  };

  DType dtype;
  std::uint32_t number;
  Coding coding;
};

/// Null if V1 cannot hold `dtype`.
const ValueField* value_field(DType dtype);

/// The tensors that one file lists, from the contents of its first block. Each has the slices in this file as they are
/// spelled there, even where one covers the tensor. Nothing is compared with the shapes yet.
std::vector<TensorInfo> decode_v1_listing(std::string_view first_block);

/// The TensorProto within the table entry of a piece.
std::string_view v1_piece_values(std::string_view entry);

/// Decodes a TensorProto that must hold exactly `count` elements into the dense `out`.
void decode_v1_values(const ValueField& field, std::string_view proto, std::int64_t count, void* out);

/// For a block that holds just the piece `key` of `count` elements in Coding::kFixed: where their bare bytes lie, and
/// the CRC that they have if the block is sound. Returns nothing if the block is compressed or laid out otherwise than
/// TensorFlow does it; it must then be read whole.
std::optional<ByteRun> find_v1_plain_numbers(BlockHandle block, std::string_view key, const ValueField& field,
                                             std::int64_t count, const RangeReader& read);

/// For such a block in another coding: checks it and cuts it into segments, or likewise returns nothing.
std::optional<std::vector<Segment>> scan_v1_block(BlockHandle block, std::string_view key, const ValueField& field,
                                                  std::int64_t count, const RangeReader& read);

/// Decodes the bytes of one segment of `count` elements into the dense `out`.
void decode_v1_segment(const ValueField& field, std::string_view bytes, std::int64_t count, void* out);

}  // namespace tensorkeep::format
