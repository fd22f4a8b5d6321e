#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "formats/v1/tensor_slices.h"

/// Writing V1 files, byte for byte as TensorFlow does. A piece is encoded a batch at a time and is never held whole.
namespace tensorkeep::format {

/// The value of a file's first entry. `tensors` are sorted by name, each with the slices that are in this file.
std::string encode_v1_listing(std::span<const TensorInfo> tensors);

/// The bytes that `count` dense elements take. For a fixed coding `elements` is not looked at.
std::uint64_t v1_values_size(const ValueField& field, const void* elements, std::int64_t count);

/// All of a piece's table entry that comes before its values, which take `values_size` bytes.
std::string encode_v1_piece_head(std::string_view name, const Slice& slice, const ValueField& field,
                                 std::uint64_t values_size);

/// Passes the encoding of `count` dense elements to `sink`.
void encode_v1_values(const ValueField& field, const void* elements, std::int64_t count,
                      const TableBuilder::Sink& sink);

}  // namespace tensorkeep::format
