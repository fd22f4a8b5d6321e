#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codec/segments.h"
#include "engine/read/catalogue.h"

/// How a V2 data file holds strings and variants.
namespace tensorkeep::format {

/// Checks a piece of `count` elements against its checksums, and cuts it into segments. Throws CorruptError.
std::vector<Segment> scan_strings(DType dtype, const Piece& piece, std::int64_t count, bool big_endian,
                                  const RangeReader& read);

/// Decodes the bytes of one segment into `out`, which has the segment's count.
void decode_strings(DType dtype, std::string_view lengths, std::string_view values, std::span<std::string> out);

/// Passes all elements of a piece to its argument, in order and in any number of batches. It may be called repeatedly.
using StringBatches = std::function<void(const std::function<void(std::span<const std::string>)>&)>;

std::uint64_t encoded_strings_size(DType dtype, const StringBatches& batches);

/// Passes the stored form of a piece to `sink` in many small parts, and returns the CRC for its index entry.
std::uint32_t encode_strings(DType dtype, const StringBatches& batches, const TableBuilder::Sink& sink);

}  // namespace tensorkeep::format
