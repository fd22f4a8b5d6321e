#include "group/messages.h"

#include <utility>

#include "codec/fingerprint.h"
#include "codec/wire.h"

namespace tensorkeep {
namespace {

using format::bytes_field;
using format::varint_field;

/// The fields of an offer and of a receipt repeat for each piece, and the one with the highest number ends it.
enum OfferField : std::uint32_t { kOfferName = 1, kOfferDType, kOfferShape, kOfferSlice, kOfferBytes };
enum ReceiptField : std::uint32_t {
  kReceiptOffset = 1,
  kReceiptCrc,
  kReceiptChunkCrcs,
  kReceiptFile,
  kReceiptFingerprint,
  kReceiptSize
};

}  // namespace

std::string encode_texts(const std::vector<std::string>& texts) {
  std::string message;
  protozero::pbf_writer writer(message);
  for (const std::string& text : texts) {
    writer.add_bytes(1, text);
  }
  return message;
}

std::vector<std::string> decode_texts(std::string_view message, std::size_t least) {
  std::vector<std::string> texts;
  format::for_each_field(message, [&](protozero::pbf_reader& field) {
    if (field.tag_and_type() == format::bytes_field(1)) {
      texts.push_back(field.get_bytes());
    } else {
      field.skip();
    }
  });
  if (texts.size() < least) {
    throw CorruptError("a message between ranks is cut short");
  }
  return texts;
}

std::string encode_offer(std::span<const WriteItem> items) {
  std::string message;
  protozero::pbf_writer writer(message);
  std::vector<std::int64_t> extents;
  for (const WriteItem& item : items) {
    extents.clear();
    for (const Extent& extent : item.slice()) {
      extents.insert(extents.end(), {extent.start, extent.length});
    }
    writer.add_bytes(kOfferName, item.name());
    writer.add_enum(kOfferDType, static_cast<int>(item.dtype()));
    writer.add_packed_int64(kOfferShape, item.full_shape().begin(), item.full_shape().end());
    writer.add_packed_sint64(kOfferSlice, extents.begin(), extents.end());
    writer.add_uint64(kOfferBytes, item.bytes());
  }
  return message;
}

void decode_offer(std::string_view message, const std::function<void(PieceOffer&)>& visit) {
  PieceOffer piece;
  format::for_each_field(message, [&](protozero::pbf_reader& field) {
    switch (field.tag_and_type()) {
      case bytes_field(kOfferName):
        piece.name = format::get_bytes(field);
        piece.shape.clear();
        piece.slice.clear();
        break;
      case varint_field(kOfferDType):
        piece.dtype = static_cast<DType>(field.get_enum());
        break;
      case bytes_field(kOfferShape):
        for (const std::int64_t size : field.get_packed_int64()) {
          piece.shape.push_back(size);
        }
        break;
      case bytes_field(kOfferSlice):
        piece.slice.reserve(piece.shape.size());
        for (bool is_start = true; const std::int64_t number : field.get_packed_sint64()) {
          (is_start ? piece.slice.emplace_back().start : piece.slice.back().length) = number;
          is_start = !is_start;
        }
        break;
      case varint_field(kOfferBytes):
        piece.bytes = field.get_uint64();
        visit(piece);
        break;
      default:
        field.skip();
    }
  });
}

std::string encode_receipt(std::span<const format::Piece> pieces) {
  std::string message;
  protozero::pbf_writer writer(message);
  for (const format::Piece& piece : pieces) {
    writer.add_uint64(kReceiptOffset, piece.offset);
    writer.add_uint32(kReceiptCrc, piece.checksums.whole.value_or(0));
    writer.add_packed_uint32(kReceiptChunkCrcs, piece.checksums.chunks.begin(), piece.checksums.chunks.end());
    if (piece.checksums.fingerprint) {
      writer.add_uint32(kReceiptFile, piece.file);
      writer.add_message(kReceiptFingerprint, format::encode_fingerprint(*piece.checksums.fingerprint));
    }
    writer.add_uint64(kReceiptSize, piece.size);
  }
  return message;
}

std::vector<format::Piece> decode_receipt(std::string_view message) {
  std::vector<format::Piece> pieces;
  format::Piece piece;
  format::for_each_field(message, [&](protozero::pbf_reader& field) {
    switch (field.tag_and_type()) {
      case varint_field(kReceiptOffset):
        piece.offset = field.get_uint64();
        break;
      case varint_field(kReceiptCrc):
        piece.checksums.whole = field.get_uint32();
        break;
      case bytes_field(kReceiptChunkCrcs):
        for (const std::uint32_t crc : field.get_packed_uint32()) {
          piece.checksums.chunks.push_back(crc);
        }
        break;
      case varint_field(kReceiptFile):
        piece.file = field.get_uint32();
        break;
      case bytes_field(kReceiptFingerprint):
        piece.checksums.fingerprint = format::decode_fingerprint(format::get_bytes(field));
        break;
      case varint_field(kReceiptSize):
        piece.size = field.get_uint64();
        pieces.push_back(std::exchange(piece, {}));
        break;
      default:
        field.skip();
    }
  });
  return pieces;
}

}  // namespace tensorkeep
