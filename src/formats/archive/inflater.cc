#include "formats/archive/inflater.h"

#include <fmt/core.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <string>

#include "storage/files.h"
#include "tensorkeep/error.h"

namespace tensorkeep {
namespace {

/// A decoder's state takes about 85 KiB.
constexpr std::size_t kMostSnapshots = 256;
constexpr std::size_t kMostIdleDecoders = 32;
constexpr std::size_t kFirstInputBytes = std::size_t{16} << 10U;
constexpr std::size_t kMostInputBytes = std::size_t{2} << 20U;

void run_inflate(inflate_state& state) {
  const int result = isal_inflate(&state);
  if (result == ISAL_INCORRECT_CHECKSUM) {
    throw CorruptError("its compressed data fails its checksum, so the file is damaged");
  }
  if (result != ISAL_DECOMP_OK) {
    throw CorruptError("its compressed data is malformed, so the file is damaged");
  }
}

}  // namespace

/// One pass through one stream.
class Inflater::Decoder {
 public:
  Decoder(const DeflateStream& stream, std::size_t request_bytes) : stream_(stream), request_bytes_(request_bytes) {
    isal_inflate_init(&state_);
    state_.crc_flag = stream.is_gzip ? ISAL_GZIP : ISAL_DEFLATE;
  }

  /// The copy goes on from the same position, and fetches its own input.
  Decoder(const Decoder& other)
      : stream_(other.stream_),
        request_bytes_(other.request_bytes_),
        state_(other.state_),
        fetched_(other.fetched_),
        position_(other.position_) {
    drop_input();
  }

  std::pair<std::uint64_t, std::uint64_t> place() const { return {stream_.id, position_}; }

  /// Fills `out`, of less than 4 GiB, unless the stream ends first.
  std::size_t inflate(const ReadableFile& file, std::span<char> out) {
    state_.next_out = reinterpret_cast<std::uint8_t*>(out.data());
    state_.avail_out = static_cast<std::uint32_t>(out.size());
    while (state_.avail_out > 0 && (state_.block_state != ISAL_BLOCK_FINISH || start_next_member(file))) {
      const bool has_input = state_.avail_in > 0 || fetch(file);
      const std::pair before(state_.avail_in, state_.avail_out);
      run_inflate(state_);
      if (state_.block_state != ISAL_BLOCK_FINISH && before == std::pair(state_.avail_in, state_.avail_out)) {
        throw CorruptError(has_input ? "its compressed data is malformed, so the file is damaged"
                                     : "its compressed data ends too soon; check that it was copied in full");
      }
    }
    position_ += out.size() - state_.avail_out;
    return out.size() - state_.avail_out;
  }

 private:
  void drop_input() {
    fetched_ -= state_.avail_in;
    state_.avail_in = 0;
    input_.clear();
  }

  /// Requests grow, so that reading a header fetches little and a long pass makes few.
  bool fetch(const ReadableFile& file) {
    const std::size_t wanted = std::max(std::min(2 * input_.size(), request_bytes_), kFirstInputBytes);
    input_.resize(std::min<std::uint64_t>(wanted, stream_.size - fetched_));
    read_exactly(file, stream_.offset + fetched_, input_);
    fetched_ += input_.size();
    state_.next_in = reinterpret_cast<std::uint8_t*>(input_.data());
    state_.avail_in = static_cast<std::uint32_t>(input_.size());
    return !input_.empty();
  }

  /// Parallel compressors write many gzip members in a row. Anything else after a member is padding, as for gzip.
  bool start_next_member(const ReadableFile& file) {
    // ISA-L wants a member's header in one piece.
    drop_input();
    if (!stream_.is_gzip || !fetch(file) || !input_.starts_with("\x1f\x8b")) {
      return false;
    }
    isal_inflate_reset(&state_);
    return true;
  }

  DeflateStream stream_;
  std::size_t request_bytes_;
  inflate_state state_{};
  std::string input_;
  /// How much of the stream has been fetched, and how much has come out.
  std::uint64_t fetched_ = 0;
  std::uint64_t position_ = 0;
};

Inflater::Inflater(std::size_t request_bytes) : request_bytes_(std::min(request_bytes, kMostInputBytes)) {}

Inflater::~Inflater() = default;

std::size_t Inflater::read(const ReadableFile& file, const DeflateStream& stream, std::uint64_t position,
                           std::span<char> out) {
  constexpr std::uint64_t kSkippedAtOnce = std::uint64_t{256} << 10U;
  std::unique_ptr<Decoder> decoder = decoder_before(stream, position);
  for (std::string skipped; decoder->place().second < position;) {
    skipped.resize(std::min(position - decoder->place().second, kSkippedAtOnce));
    if (advance(*decoder, file, skipped) < skipped.size()) {
      return 0;
    }
  }
  // Completing a checksum reads a little ahead, and then the next read starts here again.
  if (position > 0) {
    put_back(std::make_unique<Decoder>(*decoder));
  }
  const std::size_t filled = advance(*decoder, file, out);
  put_back(std::move(decoder));
  return filled;
}

std::unique_ptr<Inflater::Decoder> Inflater::decoder_before(const DeflateStream& stream, std::uint64_t position) {
  const std::pair wanted(stream.id, position);
  const std::lock_guard lock(mutex_);
  const auto after = snapshots_.upper_bound(wanted);
  const Decoder* snapshot = after != snapshots_.begin() && std::prev(after)->first.first == stream.id
                                ? std::prev(after)->second.get()
                                : nullptr;
  auto nearest = snapshot != nullptr ? snapshot->place() : std::pair(stream.id, std::uint64_t{0});
  auto best = idle_.end();
  for (auto idle = idle_.begin(); idle != idle_.end(); ++idle) {
    if ((*idle)->place() >= nearest && (*idle)->place() <= wanted) {
      nearest = (*idle)->place();
      best = idle;
    }
  }
  if (best == idle_.end()) {
    return snapshot != nullptr ? std::make_unique<Decoder>(*snapshot)
                               : std::make_unique<Decoder>(stream, request_bytes_);
  }
  std::unique_ptr<Decoder> decoder = std::move(*best);
  idle_.erase(best);
  return decoder;
}

std::size_t Inflater::advance(Decoder& decoder, const ReadableFile& file, std::span<char> out) {
  // The spacing is always a multiple of this, so no step passes the place of a snapshot.
  constexpr std::uint64_t kStep = std::uint64_t{1} << 20U;
  std::size_t filled = 0;
  while (filled < out.size()) {
    const std::size_t step = std::min<std::uint64_t>(out.size() - filled, kStep - decoder.place().second % kStep);
    const std::size_t got = decoder.inflate(file, out.subspan(filled, step));
    filled += got;
    if (got < step) {
      break;
    }
    const std::lock_guard lock(mutex_);
    if (decoder.place().second % spacing_ == 0 && !snapshots_.contains(decoder.place())) {
      snapshots_.emplace(decoder.place(), std::make_unique<const Decoder>(decoder));
    }
    if (snapshots_.size() > kMostSnapshots) {
      spacing_ *= 2;
      std::erase_if(snapshots_, [&](const auto& snapshot) { return snapshot.first.second % spacing_ != 0; });
    }
  }
  return filled;
}

void Inflater::put_back(std::unique_ptr<Decoder> decoder) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(decoder));
  if (idle_.size() > kMostIdleDecoders) {
    idle_.pop_front();
  }
}

std::size_t inflate_zlib(std::string_view stream, std::span<char> out) {
  const auto state = std::make_unique<inflate_state>();
  isal_inflate_init(state.get());
  state->crc_flag = ISAL_ZLIB;
  state->next_in = reinterpret_cast<std::uint8_t*>(const_cast<char*>(stream.data()));
  state->avail_in = static_cast<std::uint32_t>(stream.size());
  state->next_out = reinterpret_cast<std::uint8_t*>(out.data());
  state->avail_out = static_cast<std::uint32_t>(out.size());
  run_inflate(*state);
  if (state->block_state != ISAL_BLOCK_FINISH) {
    throw CorruptError("its compressed data has the wrong length, so the file is damaged");
  }
  return out.size() - state->avail_out;
}

}  // namespace tensorkeep
