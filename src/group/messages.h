#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/read/catalogue.h"
#include "engine/write/write_plan.h"

/// What ranks send each other is protobuf. Most messages are just a list of texts.
namespace tensorkeep {

std::string encode_texts(const std::vector<std::string>& texts);

/// Throws CorruptError if the message is malformed, or has fewer than `least` texts.
std::vector<std::string> decode_texts(std::string_view message, std::size_t least = 0);

/// Describes the pieces that one rank holds. They must have passed check_pieces.
std::string encode_offer(std::span<const WriteItem> items);

/// One piece of an offer. The name points into the message.
struct PieceOffer {
  std::string_view name;
  DType dtype = DType::kFloat32;
  /// Of the whole tensor.
  Shape shape;
  Slice slice;
  std::uint64_t bytes = 0;
};

/// Calls `visit` with each piece in turn. It may take the slice.
void decode_offer(std::string_view message, const std::function<void(PieceOffer&)>& visit);

/// Says where one rank wrote the pieces assigned to it. Piece::file counts from the rank's first shard.
std::string encode_receipt(std::span<const format::Piece> pieces);
std::vector<format::Piece> decode_receipt(std::string_view message);

}  // namespace tensorkeep
