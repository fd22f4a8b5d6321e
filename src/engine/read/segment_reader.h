#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "codec/segments.h"
#include "core/parallel.h"
#include "engine/read/piece_read.h"

namespace tensorkeep {

/// Decodes the bytes of one segment into `count` dense elements.
using SegmentDecoder =
    std::function<void(std::string_view lengths, std::string_view values, std::int64_t count, void* out)>;

/// Carries out `read` on a piece that a scan has checked and cut into `segments`. It fetches only the segments wanted,
/// and checks that each still has the bytes that were scanned. Errors name neither file nor tensor.
void read_segments(const PieceRead& read, std::span<const format::Segment> segments, const format::RangeReader& ranges,
                   const SegmentDecoder& decode, int threads, Progress& progress);

/// Has `decode` write the `count` elements from position `from` on, and delivers the wanted ones.
void decode_and_deliver(const PieceRead& read, std::int64_t from, std::int64_t count,
                        const std::function<void(void* out)>& decode);

/// Serves a scan from `file`, which must outlive the result, and lets it be cancelled through `progress`.
format::RangeReader cancellable_ranges_of(const ReadableFile& file, Progress& progress);

}  // namespace tensorkeep
