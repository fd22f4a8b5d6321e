#include "codec/fingerprint.h"

#include <algorithm>

#include "codec/wire.h"

namespace tensorkeep::format {
namespace {

enum FingerprintField : std::uint32_t { kHashField = 1, kHeadCrcField, kReusesField, kFileStampField };

}  // namespace

std::string encode_fingerprint(const Fingerprint& fingerprint) {
  std::string message;
  protozero::pbf_writer writer(message);
  writer.add_bytes(kHashField, fingerprint.hash.data(), fingerprint.hash.size());
  if (fingerprint.head_crc != 0) {
    writer.add_fixed32(kHeadCrcField, fingerprint.head_crc);
  }
  if (fingerprint.reuses != 0) {
    writer.add_uint32(kReusesField, fingerprint.reuses);
    writer.add_fixed32(kFileStampField, fingerprint.file_stamp);
  }
  return message;
}

std::optional<Fingerprint> decode_fingerprint(std::string_view message) try {
  Fingerprint fingerprint;
  std::string_view hash;
  for_each_field(message, [&](protozero::pbf_reader& field) {
    switch (field.tag_and_type()) {
      case bytes_field(kHashField):
        hash = get_bytes(field);
        break;
      case fixed32_field(kHeadCrcField):
        fingerprint.head_crc = field.get_fixed32();
        break;
      case varint_field(kReusesField):
        fingerprint.reuses = field.get_uint32();
        break;
      case fixed32_field(kFileStampField):
        fingerprint.file_stamp = field.get_fixed32();
        break;
      default:
        field.skip();
    }
  });
  if (hash.size() != fingerprint.hash.size()) {
    return std::nullopt;
  }
  std::ranges::copy(hash, fingerprint.hash.begin());
  return fingerprint;
} catch (const CorruptError&) {
  return std::nullopt;
}

void PieceHasher::add(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, kChunkBytes - chunk_size_);
    chunk_.add(part);
    chunk_size_ += part.size();
    bytes.remove_prefix(part.size());
    if (chunk_size_ == kChunkBytes) {
      hashes_.push_back(chunk_.finish());
      chunk_size_ = 0;
    }
  }
}

ContentHash PieceHasher::finish() {
  if (chunk_size_ != 0) {
    hashes_.push_back(chunk_.finish());
  }
  return combine_hashes(hashes_);
}

}  // namespace tensorkeep::format
