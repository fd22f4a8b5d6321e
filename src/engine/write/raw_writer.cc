#include "engine/write/raw_writer.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <mutex>

#include "core/crc32c.h"

namespace tensorkeep {
namespace {

/// Smaller items are joined with their neighbours.
constexpr std::uint64_t kSmallItemBytes = std::uint64_t{64} << 10U;
/// Small enough to be still in cache from its copy when it is checksummed and written. A task of a dense item ends on a
/// multiple of this in the file, since the page cache then takes it as one large page.
constexpr std::uint64_t kWriteTaskBytes = std::uint64_t{512} << 10U;
/// A hash cannot be put together from those of its parts, so a task that is hashed ends with a chunk of its item, which
/// is seldom such a multiple. For a file system it is therefore this long, and goes in steps that end on the multiples.
constexpr std::uint64_t kSteppedTaskBytes = std::uint64_t{8} << 20U;
/// What the buffers of all threads together may take, unless one alone needs more.
constexpr std::uint64_t kBufferBudget = std::uint64_t{64} << 20U;

/// A run of the file that one thread produces and writes: a part of one item, or several whole ones.
struct WriteTask {
  std::span<const RawWrite> writes;
  /// From the end of the task before it, so that it includes any gap.
  std::uint64_t begin;
  std::uint64_t end;
  bool goes_in_steps = false;

  /// The part from `position` on that is produced and written at once.
  WriteTask step_from(std::uint64_t position) const {
    return {writes, position,
            goes_in_steps ? std::min(round_up(std::max(position, writes[0].offset) + 1, kWriteTaskBytes), end) : end};
  }
};

/// With `whole_chunks`, no chunk of an item is split between two tasks.
std::vector<WriteTask> deal_write_tasks(std::span<const RawWrite> writes, bool whole_chunks, bool in_steps) {
  const std::uint64_t dense_bytes = in_steps ? kSteppedTaskBytes : kWriteTaskBytes;
  std::vector<WriteTask> tasks;
  std::uint64_t position = writes.empty() ? 0 : writes[0].offset;
  bool may_join = false;
  for (const RawWrite& write : writes) {
    const WriteItem& item = *write.item;
    const std::uint64_t end = write.offset + item.bytes();
    const bool is_small = item.bytes() < kSmallItemBytes;
    if (is_small && may_join && end - tasks.back().begin <= kWriteTaskBytes) {
      tasks.back().writes = {tasks.back().writes.data(), &write + 1};
      tasks.back().end = end;
    } else {
      const bool is_dense = !is_small && item.dense_data() != nullptr;
      const std::uint64_t batch = round_up(item.batch_elements() * element_size(item.dtype()), format::kChunkBytes);
      const std::uint64_t origin = whole_chunks ? write.offset : 0;
      std::uint64_t stop = write.offset;
      do {
        stop = std::min(is_dense ? origin + round_up(stop - origin + 1, dense_bytes) : stop + batch, end);
        tasks.push_back({{&write, 1}, position, stop, is_dense && in_steps});
        position = stop;
      } while (stop < end);
    }
    position = end;
    may_join = is_small;
  }
  return tasks;
}

/// Lets numbered tasks, which start in rising order, do one step in that order too.
class TurnTaker {
 public:
  /// Returns false if an earlier task has failed.
  bool wait_for(std::size_t task) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return turn_ == task || failed_; });
    return !failed_;
  }

  void pass_on(bool failed) {
    const std::lock_guard lock(mutex_);
    ++turn_;
    failed_ |= failed;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t turn_ = 0;
  bool failed_ = false;
};

class RawTransfer {
 public:
  RawTransfer(WritableFile* file, std::span<const RawWrite> writes, Progress& progress, bool with_fingerprints)
      : file_(file),
        writes_(writes),
        progress_(progress),
        checksums_(writes.size()),
        hashes_(with_fingerprints ? writes.size() : 0) {
    for (std::size_t index = 0; index < writes.size(); ++index) {
      const std::uint64_t size = writes[index].item->bytes();
      checksums_[index].whole = 0;
      checksums_[index].chunks.resize(size > format::kChunkBytes ? format::chunk_count(size) : 0);
      if (with_fingerprints) {
        checksums_[index].fingerprint.emplace();
        hashes_[index].resize(format::chunk_count(size));
      }
    }
  }

  /// The task's bytes, gaps included. They are always a copy, so that what is checksummed is what gets written even if
  /// another thread changes the item meanwhile. The steps of one task come in order, with one `hasher`.
  std::span<const char> produce(const WriteTask& task, Scratch& scratch, ContentHasher& hasher) {
    const std::span<char> buffer = scratch.take(task.end - task.begin);
    std::uint64_t position = task.begin;
    for (const RawWrite& write : task.writes) {
      const std::uint64_t begin = std::max(write.offset, task.begin);
      const std::uint64_t size = std::min(write.offset + write.item->bytes(), task.end) - begin;
      char* place = buffer.data() + (begin - task.begin);
      std::fill(place - (begin - position), place, '\0');
      if (size > 0) {
        write.item->fetch_bytes(begin - write.offset, {place, size});
        checksum(write, begin - write.offset, {place, size}, hasher);
      }
      position = begin + size;
    }
    return buffer;
  }

  /// Only checksums the task's bytes.
  void examine(const WriteTask& task, Scratch& scratch) {
    const RawWrite& first = task.writes[0];
    ContentHasher hasher;
    if (task.writes.size() == 1 && first.item->dense_data() != nullptr) {
      const std::uint64_t start = task.begin - first.offset;
      checksum(first, start, {first.item->dense_data() + start, task.end - task.begin}, hasher);
    } else {
      produce(task, scratch, hasher);
    }
    progress_.advance(0);
  }

  void write(const WriteTask& task, std::span<const char> produced) {
    if (file_ != nullptr && !produced.empty()) {
      file_->write(task.begin, produced);
    }
    progress_.advance(produced.size());
  }

  std::vector<format::Checksums> finish() {
    for (std::size_t index = 0; index < writes_.size(); ++index) {
      const std::uint64_t size = writes_[index].item->bytes();
      format::Checksums& checksums = checksums_[index];
      if (!checksums.chunks.empty()) {
        checksums.whole = format::combine_chunks(checksums.chunks, size);
      }
      if (size <= format::kLargePieceBytes) {
        checksums.chunks.clear();
      }
      if (checksums.fingerprint) {
        checksums.fingerprint->hash = format::combine_hashes(hashes_[index]);
      }
    }
    return std::move(checksums_);
  }

 private:
  /// Adds `bytes`, which lie at `start` within an item, to the CRCs of its chunks. A chunk may be split between two
  /// tasks. Its CRC is the exclusive or of theirs, each shifted past the bytes that follow it, in whichever order.
  void checksum(const RawWrite& write, std::uint64_t start, std::string_view bytes, ContentHasher& hasher) {
    const std::size_t index = &write - writes_.data();
    format::Checksums& checksums = checksums_[index];
    if (checksums.fingerprint && start < format::kHeadBytes && write.item->bytes() > format::kHeadBytes) {
      std::uint32_t& head = checksums.fingerprint->head_crc;
      head = crc32c(bytes.substr(0, format::kHeadBytes - start), head);
    }
    while (!bytes.empty()) {
      const std::uint64_t chunk_end = std::min(round_up(start + 1, format::kChunkBytes), write.item->bytes());
      const std::string_view part = bytes.substr(0, chunk_end - start);
      std::uint32_t& crc =
          checksums.chunks.empty() ? checksums.whole.value() : checksums.chunks[start / format::kChunkBytes];
      if (checksums.fingerprint) {
        hasher.add(part);
        if (start + part.size() == chunk_end) {
          hashes_[index][start / format::kChunkBytes] = hasher.finish();
        }
      }
      start += part.size();
      bytes.remove_prefix(part.size());
      std::atomic_ref(crc).fetch_xor(crc32c_combine(crc32c(part), 0, chunk_end - start), std::memory_order_relaxed);
    }
  }

  WritableFile* file_;
  std::span<const RawWrite> writes_;
  Progress& progress_;
  std::vector<format::Checksums> checksums_;
  /// For each write, those of its chunks. Empty without fingerprints.
  std::vector<std::vector<ContentHash>> hashes_;
};

int affordable_threads(std::span<const WriteTask> tasks, int threads) {
  std::uint64_t largest_buffer = 1;
  for (const WriteTask& task : tasks) {
    largest_buffer = std::max(largest_buffer, task.goes_in_steps ? kWriteTaskBytes : task.end - task.begin);
  }
  return static_cast<int>(std::min<std::uint64_t>(threads, kBufferBudget / largest_buffer));
}

}  // namespace

std::vector<format::Checksums> write_raw(WritableFile* file, std::span<const RawWrite> writes, bool in_order,
                                         int threads, Progress& progress, bool with_fingerprints) {
  const std::vector<WriteTask> tasks = deal_write_tasks(writes, with_fingerprints, with_fingerprints && !in_order);
  RawTransfer transfer(file, writes, progress, with_fingerprints);
  TurnTaker turns;
  parallel_for(tasks.size(), affordable_threads(tasks, threads), [&](std::size_t index, Scratch& scratch) {
    try {
      const WriteTask& task = tasks[index];
      ContentHasher hasher;
      std::uint64_t position = task.begin;
      do {
        const WriteTask step = task.step_from(position);
        const std::span<const char> produced = transfer.produce(step, scratch, hasher);
        if (!in_order || turns.wait_for(index)) {
          transfer.write(step, produced);
        }
        position = step.end;
      } while (position < task.end);
    } catch (...) {
      turns.pass_on(true);
      throw;
    }
    turns.pass_on(false);
  });
  return transfer.finish();
}

std::vector<format::Checksums> fingerprint_raw(std::span<const WriteItem* const> items, int threads,
                                               Progress& progress) {
  std::vector<RawWrite> writes;
  std::uint64_t end = 0;
  for (const WriteItem* item : items) {
    writes.push_back({item, end});
    end += item->bytes();
  }
  const std::vector<WriteTask> tasks = deal_write_tasks(writes, /*whole_chunks=*/true, /*in_steps=*/false);
  RawTransfer transfer(nullptr, writes, progress, true);
  parallel_for(tasks.size(), affordable_threads(tasks, threads),
               [&](std::size_t index, Scratch& scratch) { transfer.examine(tasks[index], scratch); });
  return transfer.finish();
}

}  // namespace tensorkeep
