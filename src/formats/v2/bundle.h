#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "codec/table.h"
#include "engine/read/catalogue.h"

/// The index of a V2 checkpoint.
namespace tensorkeep::format {

struct BundleHeader {
  int shards = 0;
  bool big_endian = false;
};

struct BundleIndex {
  BundleHeader header;
  Catalogue catalogue;
};

/// Reads no more of an index than its header.
BundleHeader read_bundle_header(std::uint64_t file_size, const RangeReader& read);

/// Decodes a whole index. An entry that is wrong in itself makes only its own tensor unreadable.
BundleIndex read_bundle_index(std::uint64_t file_size, const RangeReader& read);

/// One stored piece, as the index is to describe it. What it points to must outlive the encoding.
struct BundleEntry {
  std::string_view name;
  DType dtype = DType::kFloat32;
  /// Of the whole tensor.
  const Shape* shape = nullptr;
  /// As it is to be spelled; null or empty for a whole tensor.
  const Slice* slice = nullptr;
  Piece piece{};
};

/// The bytes of an index. The entries come in any order, but the slices of a tensor are listed in the order given.
/// They must already be free of repeats and overlaps. Throws UnsupportedError past the limit on an index's size.
std::string encode_bundle_index(const BundleHeader& header, std::span<const BundleEntry> entries);

}  // namespace tensorkeep::format
