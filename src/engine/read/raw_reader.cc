#include "engine/read/raw_reader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/crc32c.h"
#include "engine/read/download_stage.h"
#include "storage/files.h"
#include "storage/local/page_cache.h"
#include "tensor/copy.h"

namespace tensorkeep {
namespace {

/// Threads that mostly wait need no processor each. Unless the caller names a count, a disk gets at least this many.
constexpr std::size_t kDiskReaders = 8;

/// One PieceRead, with what its chunks are checked against.
struct ChunkJob {
  const PieceRead* read = nullptr;
  /// The CRC of each chunk, if known beforehand.
  std::span<const std::uint32_t> expected{};
  /// Otherwise, if the piece is to be checked: all chunks are read, and their CRCs gather here to be combined.
  std::vector<std::uint32_t> found{};
  /// Bytes are first checked where they belong, in the caller's memory. But another thread may write there, so only a
  /// failure in a buffer of our own shows damage. This is false for that second try.
  bool in_place = true;
};

/// Bytes of one job that are checked and delivered together: a chunk, or less of one if it goes unchecked.
struct ChunkSpan {
  std::uint32_t file;
  std::uint32_t size;
  std::uint64_t offset;
  ChunkJob* job;
  /// Where these very bytes belong in the caller's memory, or null.
  char* place;
  /// How many of them are wanted.
  std::uint32_t wanted;
};

std::uint64_t bytes_in(std::span<const ChunkSpan> spans) {
  std::uint64_t bytes = 0;
  for (const ChunkSpan& span : spans) {
    bytes += span.size;
  }
  return bytes;
}

/// One call's jobs, cut into spans, joined into requests and dealt out to threads.
class ChunkTransfer {
 public:
  ChunkTransfer(const FileTable& files, bool big_endian, const IoOptions& io, Progress& progress)
      : files_(files), big_endian_(big_endian), io_(io), progress_(progress) {}

  void run(std::span<ChunkJob> jobs) {
    spans_.clear();
    spans_.reserve(jobs.size());
    for (ChunkJob& job : jobs) {
      add_spans(job);
    }
    const auto position = [](const ChunkSpan& span) { return std::pair(span.file, span.offset); };
    if (!std::ranges::is_sorted(spans_, {}, position)) {
      std::ranges::sort(spans_, {}, position);
    }

    choose_pace();
    const std::vector<Task> tasks = traits_.is_file_system ? deal_tasks() : deal_requests();
    if (traits_.concurrency == 0 && tasks.size() > 2 * std::max<std::size_t>(threads_, kDiskReaders)) {
      // The first round shows whether the bytes come from the page cache, or from a disk that needs a queue of reads.
      const long blocks_before = blocks_read_from_disk();
      run_tasks(std::span(tasks).first(threads_), /*from_disk=*/false);
      run_tasks(std::span(tasks).subspan(threads_), blocks_read_from_disk() > blocks_before);
    } else {
      run_tasks(tasks, /*from_disk=*/false);
    }

    for (ChunkJob& job : jobs) {
      const format::Piece& piece = *job.read->piece;
      if (!job.found.empty() && format::combine_chunks(job.found, piece.size) != piece.checksums.whole) {
        if (job.read->out == nullptr || !std::exchange(job.in_place, false)) {
          fail_checksum(job, piece.offset, piece.size);
        }
        run({&job, 1});
      }
    }
  }

 private:
  using Task = std::span<const ChunkSpan>;

  /// Bytes that have been downloaded already are read as from a disk, but never with the gaps between them.
  void choose_pace() {
    const std::shared_ptr<DownloadStage> stage = files_.current_stage();
    const bool is_staged = stage && std::ranges::all_of(spans_, [&](const ChunkSpan& span) {
                             return stage->holds(span.file, span.offset, span.size);
                           });
    traits_ = is_staged ? StorageTraits() : files_.storage().traits();
    widest_gap_ = is_staged ? 0 : std::max<std::uint64_t>(kPageBytes, traits_.request_bytes / 64);
    threads_ = thread_count(io_.threads, traits_.concurrency);
    disk_threads_ = std::max(threads_, thread_count(io_.threads, kDiskReaders));
  }

  void run_tasks(std::span<const Task> tasks, bool from_disk) const {
    parallel_for(tasks.size(), from_disk ? disk_threads_ : threads_, [&](std::size_t index, Scratch& scratch) {
      if (from_disk) {
        fetch_ahead(tasks[index]);
      }
      for (Task rest = tasks[index]; !rest.empty();) {
        const std::size_t joined = count_joinable(rest, traits_.request_bytes);
        run_request(rest.first(joined), scratch, /*in_place=*/true);
        rest = rest.subspan(joined);
      }
    });
  }

  /// Brings a task that wants nearly all of one run of a file into the page cache.
  void fetch_ahead(Task task) const {
    const std::uint64_t start = task.front().offset;
    const std::uint64_t size = task.back().offset + task.back().size - start;
    if (task.front().file != task.back().file || bytes_in(task) < size - size / 8) {
      return;
    }
    try {
      read_ahead(*files_.open(task.front().file), start, size);
    } catch (const Error&) {
      // The read meets it again, and names the tensor.
    }
  }

  void add_spans(ChunkJob& job) {
    const PieceRead& read = *job.read;
    const format::Piece& piece = *read.piece;
    const std::uint64_t size = element_size(read.tensor->dtype);
    if (read.region.empty() && read.out_strides.empty()) {
      for (std::uint64_t start = 0; start < piece.size; start += format::kChunkBytes) {
        const auto length = static_cast<std::uint32_t>(std::min(format::kChunkBytes, piece.size - start));
        char* place = read.out == nullptr ? nullptr : static_cast<char*>(read.out) + start;
        spans_.push_back({piece.file, length, piece.offset + start, &job, place, length});
      }
      return;
    }
    std::uint64_t start = job.found.empty() ? read.first() * size : 0;
    std::uint64_t end = job.found.empty() ? read.end() * size : piece.size;
    if (!job.expected.empty()) {
      start -= start % format::kChunkBytes;
      end = std::min(round_up(end, format::kChunkBytes), piece.size);
    }
    for (std::uint64_t stop = 0; start < end; start = stop) {
      stop = std::min(round_up(start + 1, format::kChunkBytes), end);
      const auto from = static_cast<std::int64_t>(start / size);
      const auto count = static_cast<std::int64_t>((stop - start) / size);
      if (const std::int64_t wanted = read.wanted_among(from, count); wanted > 0 || !job.found.empty()) {
        spans_.push_back({piece.file, static_cast<std::uint32_t>(stop - start), piece.offset + start, &job,
                          static_cast<char*>(read.place_of(from, count)), static_cast<std::uint32_t>(wanted * size)});
      }
    }
  }

  /// A thread takes several megabytes at a time, so that two seldom fault in the same huge page.
  std::vector<Task> deal_tasks() const {
    constexpr std::uint64_t kLeastTaskBytes = std::uint64_t{1} << 20U;
    constexpr std::uint64_t kMostTaskBytes = std::uint64_t{16} << 20U;
    std::uint64_t left = bytes_in(spans_);
    std::vector<Task> tasks;
    for (std::span<const ChunkSpan> rest = spans_; !rest.empty(); rest = rest.subspan(tasks.back().size())) {
      // Tasks shrink towards the end, so that the threads finish together.
      const std::uint64_t target = std::clamp(left / (2 * threads_), kLeastTaskBytes, kMostTaskBytes);
      std::size_t count = 0;
      for (std::uint64_t taken = 0; count < rest.size() && taken < target; ++count) {
        taken += rest[count].size;
        left -= rest[count].size;
      }
      tasks.push_back(rest.first(count));
    }
    return tasks;
  }

  /// On an object store the time goes in waiting, so every request is a task, however small. Each connection has a
  /// speed of its own, so the bytes are dealt in whole rounds of equal requests, and none idles through the last.
  std::vector<Task> deal_requests() const {
    constexpr std::uint64_t kLeastRequestBytes = std::uint64_t{1} << 20U;
    const std::uint64_t most =
        std::max<std::uint64_t>(std::min<std::uint64_t>(traits_.request_bytes, kRequestBufferBytes / threads_), 1);
    // A request ends between two spans, and so needs leeway on both sides of its share.
    const std::uint64_t leeway = std::min(format::kChunkBytes, most / 2);
    const std::uint64_t round = (most - leeway) * threads_;
    std::uint64_t left = bytes_in(spans_);
    std::uint64_t requests_left = 0;
    std::vector<Task> tasks;
    for (Task rest = spans_; !rest.empty(); rest = rest.subspan(tasks.back().size()), --requests_left) {
      if (requests_left == 0) {
        requests_left = (left / round + 1) * threads_;
      }
      const std::uint64_t share = std::max(left / requests_left + leeway / 2, kLeastRequestBytes);
      tasks.push_back(rest.first(count_joinable(rest, std::min(share, most))));
      left -= bytes_in(tasks.back());
    }
    return tasks;
  }

  /// How many of the leading spans one request of at most `limit` bytes should fetch.
  std::size_t count_joinable(std::span<const ChunkSpan> spans, std::uint64_t limit) const {
    std::uint64_t end = spans[0].offset + spans[0].size;
    std::size_t count = 1;
    for (; count < spans.size(); ++count) {
      const ChunkSpan& span = spans[count];
      if (span.file != spans[0].file || span.offset > end + widest_gap_ ||
          span.offset + span.size > spans[0].offset + limit) {
        break;
      }
      end = std::max(end, span.offset + span.size);
    }
    return count;
  }

  void run_request(std::span<const ChunkSpan> spans, Scratch& scratch, bool in_place) const {
    const ChunkSpan& first = spans[0];
    std::size_t size = 0;
    for (const ChunkSpan& span : spans) {
      in_place = in_place && span.job->in_place && span.place != nullptr && span.offset == first.offset + size &&
                 span.place == first.place + size;
      size = std::max<std::size_t>(size, span.offset + span.size - first.offset);
    }
    const std::span<char> buffer = in_place ? std::span(first.place, size) : scratch.take(size);
    try {
      read_exactly(*files_.open(first.file), first.offset, buffer);
    } catch (const Error& error) {
      files_.rethrow_about(first.file, first.job->read->tensor->name, error);
    }
    std::uint64_t wanted = 0;
    for (const ChunkSpan& span : spans) {
      const char* bytes = buffer.data() + (span.offset - first.offset);
      if (!passes_check(span, bytes)) {
        return in_place ? run_request(spans, scratch, false) : fail_checksum(*span.job, span.offset, span.size);
      }
      deliver(span, bytes);
      wanted += span.wanted;
    }
    progress_.advance(wanted);
  }

  bool passes_check(const ChunkSpan& span, const char* bytes) const {
    ChunkJob& job = *span.job;
    const std::size_t chunk = (span.offset - job.read->piece->offset) / format::kChunkBytes;
    if (!job.found.empty()) {
      job.found[chunk] = crc32c({bytes, span.size});
      return true;
    }
    return job.expected.empty() || crc32c({bytes, span.size}) == job.expected[chunk];
  }

  void deliver(const ChunkSpan& span, const char* bytes) const {
    const PieceRead& read = *span.job->read;
    const DType dtype = read.tensor->dtype;
    if (span.place == nullptr) {
      const std::size_t size = element_size(dtype);
      read.deliver(static_cast<std::int64_t>((span.offset - read.piece->offset) / size),
                   static_cast<std::int64_t>(span.size / size), bytes, big_endian_);
      return;
    }
    if (span.place != bytes) {
      std::memcpy(span.place, bytes, span.size);
    }
    if (big_endian_) {
      swap_bytes(dtype, span.place, span.size / element_size(dtype));
    }
  }

  [[noreturn]] void fail_checksum(const ChunkJob& job, std::uint64_t offset, std::uint64_t size) const {
    files_.rethrow_about(job.read->piece->file, job.read->tensor->name, format::checksum_failure(offset, size));
  }

  const FileTable& files_;
  bool big_endian_;
  const IoOptions& io_;
  Progress& progress_;
  std::vector<ChunkSpan> spans_;
  /// How those spans are fetched.
  StorageTraits traits_;
  std::uint64_t widest_gap_ = 0;
  int threads_ = 1;
  int disk_threads_ = 1;
};

}  // namespace

void RawReader::read(std::span<const PieceRead> reads, const ReadOptions& options, Progress& progress) const {
  ChunkTransfer transfer(files_, big_endian_, options.io, progress);
  std::vector<ChunkJob> jobs;
  jobs.reserve(reads.size());
  for (const PieceRead& read : reads) {
    const format::Piece& piece = *read.piece;
    const bool is_partial = !read.region.empty();
    ChunkJob job{&read};
    const auto check_as_a_whole = [&] { job.found.resize(format::chunk_count(piece.size)); };
    bool is_done = false;
    if (!piece.checksums.chunks.empty()) {
      job.expected = piece.checksums.chunks;
    } else if (!piece.checksums.whole || (is_partial && !options.verify_partial_reads)) {
      // There is nothing to check against, or the caller declined.
    } else if (piece.size <= format::kChunkBytes) {
      job.expected = {&*piece.checksums.whole, 1};
    } else if (!is_partial || piece.size <= format::kLargePieceBytes) {
      check_as_a_whole();
    } else {
      job.expected = learned_chunks_.get(&piece, [&] {
        check_as_a_whole();
        transfer.run({&job, 1});
        is_done = true;
        return std::move(job.found);
      });
    }
    if (!is_done) {
      jobs.push_back(std::move(job));
    }
  }
  transfer.run(jobs);
}

}  // namespace tensorkeep
