#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string_view>

#include "platform/fork.h"
#include "tensorkeep/storage.h"

namespace tensorkeep {

/// Compressed bytes within a file.
struct DeflateStream {
  /// Tells it from the other streams that one Inflater serves.
  std::uint64_t id = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  /// One or more gzip members, whose CRC-32s are checked as their ends are passed. Otherwise bare deflate data.
  bool is_gzip = false;
};

/// Reads compressed streams at any position, in bounded memory. Any number of threads may use one.
///
/// Deflate data can be decoded only from its start. So a read goes on with a decoder that an earlier read left at or
/// before its position, or else with a copy of a decoder's state. Such a snapshot is taken at even distances; whenever
/// there are too many, every other one is dropped.
class Inflater {
 public:
  /// `request_bytes` is the most to ask of a file at once.
  explicit Inflater(std::size_t request_bytes);
  ~Inflater();

  /// As ReadableFile::read, for the inflated bytes. Throws CorruptError if the stream is damaged or cut short.
  std::size_t read(const ReadableFile& file, const DeflateStream& stream, std::uint64_t position, std::span<char> out);

 private:
  class Decoder;

  std::unique_ptr<Decoder> decoder_before(const DeflateStream& stream, std::uint64_t position);
  std::size_t advance(Decoder& decoder, const ReadableFile& file, std::span<char> out);
  void put_back(std::unique_ptr<Decoder> decoder);

  std::size_t request_bytes_;
  Mutex mutex_;
  std::uint64_t spacing_ = std::uint64_t{1} << 20U;
  /// By stream and position.
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::unique_ptr<const Decoder>> snapshots_;
  /// The longest unused first.
  std::deque<std::unique_ptr<Decoder>> idle_;
};

/// Inflates a whole zlib stream, and returns how much of `out` it fills. Throws CorruptError if it is damaged, fails
/// its checksum or does not fit.
std::size_t inflate_zlib(std::string_view stream, std::span<char> out);

}  // namespace tensorkeep
