#include "engine/read/segment_reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/crc32c.h"
#include "storage/files.h"
#include "tensor/allocation.h"

namespace tensorkeep {
namespace {

std::string read_scanned(const format::RangeReader& ranges, const format::ByteRun& run) {
  std::string bytes = run.size == 0 ? std::string() : ranges(run.offset, run.size);
  if (crc32c(bytes) != run.crc) {
    throw CorruptError(
        fmt::format("the {} bytes at offset {} have changed since they were checked", run.size, run.offset));
  }
  return bytes;
}

}  // namespace

void read_segments(const PieceRead& read, std::span<const format::Segment> segments, const format::RangeReader& ranges,
                   const SegmentDecoder& decode, int threads, Progress& progress) {
  const auto end_of = [](const format::Segment& segment) { return segment.first + segment.count; };
  const std::span wanted(std::ranges::upper_bound(segments, read.first(), {}, end_of),
                         std::ranges::lower_bound(segments, read.end(), {}, &format::Segment::first));
  parallel_for(wanted.size(), threads, [&](std::size_t index, Scratch&) {
    const format::Segment& segment = wanted[index];
    const std::int64_t count = read.wanted_among(segment.first, segment.count);
    if (count > 0) {
      const std::string lengths = read_scanned(ranges, segment.lengths);
      const std::string values = read_scanned(ranges, segment.values);
      decode_and_deliver(read, segment.first, segment.count,
                         [&](void* out) { decode(lengths, values, segment.count, out); });
    }
    progress.advance(read.bytes_of(count));
  });
}

void decode_and_deliver(const PieceRead& read, std::int64_t from, std::int64_t count,
                        const std::function<void(void* out)>& decode) {
  if (void* place = read.place_of(from, count)) {
    decode(place);
    return;
  }
  Tensor elements = allocate_tensor(read.tensor->dtype, {count});
  decode(elements.data());
  read.deliver(from, count, elements.data());
}

format::RangeReader cancellable_ranges_of(const ReadableFile& file, Progress& progress) {
  return [&](std::uint64_t offset, std::uint64_t size) {
    progress.advance(0);
    return read_range(file, offset, size);
  };
}

}  // namespace tensorkeep
