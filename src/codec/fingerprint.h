#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codec/checksums.h"

namespace tensorkeep::format {

/// A protobuf message, as docs/formats.md describes it.
std::string encode_fingerprint(const Fingerprint& fingerprint);

/// Nothing if `message` is not one. A fingerprint is only an aid, so that is no reason to refuse its tensor.
std::optional<Fingerprint> decode_fingerprint(std::string_view message);

/// Gives Fingerprint::hash of bytes that arrive in order, in parts of any size.
class PieceHasher {
 public:
  void add(std::string_view bytes);
  ContentHash finish();

 private:
  ContentHasher chunk_;
  std::uint64_t chunk_size_ = 0;
  std::vector<ContentHash> hashes_;
};

}  // namespace tensorkeep::format
