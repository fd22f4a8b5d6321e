#include "engine/write/raw_writer.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <mutex>

#include "core/crc32c.h"

namespace tensorkeep {
namespace {

/// An item this large that lies dense in memory is written from there; all others pass through a buffer.
constexpr std::uint64_t kDirectItemBytes = std::uint64_t{64} << 10U;
/// Small enough to be still in cache from its checksum when it is copied. It ends on a multiple of this in the file,
/// since the page cache then takes it as one large page.
constexpr std::uint64_t kDirectTaskBytes = std::uint64_t{512} << 10U;
constexpr std::uint64_t kJoinedTaskBytes = std::uint64_t{512} << 10U;
/// What the buffers of all threads together may take, unless one alone needs more.
constexpr std::uint64_t kBufferBudget = std::uint64_t{64} << 20U;

/// A run of the file that one thread produces and writes: a part of one item, or several whole ones.
struct WriteTask {
  std::span<const RawWrite> writes;
  /// From the end of the task before it, so that it includes any gap.
  std::uint64_t begin;
  std::uint64_t end;
  bool is_direct;
};

std::vector<WriteTask> deal_write_tasks(std::span<const RawWrite> writes) {
  std::vector<WriteTask> tasks;
  std::uint64_t position = writes.empty() ? 0 : writes[0].offset;
  bool may_join = false;
  for (const RawWrite& write : writes) {
    const WriteItem& item = *write.item;
    const std::uint64_t end = write.offset + item.bytes();
    const bool is_small = item.bytes() < kDirectItemBytes;
    if (is_small && may_join && end - tasks.back().begin <= kJoinedTaskBytes) {
      tasks.back().writes = {tasks.back().writes.data(), &write + 1};
      tasks.back().end = end;
    } else {
      const bool is_direct = !is_small && item.dense_data() != nullptr;
      const std::uint64_t batch = round_up(item.batch_elements() * element_size(item.dtype()), format::kChunkBytes);
      std::uint64_t stop = write.offset;
      do {
        stop = std::min(is_direct ? round_up(stop + 1, kDirectTaskBytes) : stop + batch, end);
        tasks.push_back({{&write, 1}, position, stop, is_direct});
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
  RawTransfer(WritableFile* file, std::span<const RawWrite> writes, Progress& progress)
      : file_(file), writes_(writes), progress_(progress), checksums_(writes.size()) {
    for (std::size_t index = 0; index < writes.size(); ++index) {
      const std::uint64_t size = writes[index].item->bytes();
      checksums_[index].whole = 0;
      checksums_[index].chunks.resize(size > format::kChunkBytes ? format::chunk_count(size) : 0);
    }
  }

  /// The task's bytes, gaps included, or nothing for a direct one.
  std::span<const char> produce(const WriteTask& task, Scratch& scratch) {
    if (task.is_direct) {
      return {};
    }
    const std::span<char> buffer = scratch.take(task.end - task.begin);
    std::uint64_t position = task.begin;
    for (const RawWrite& write : task.writes) {
      const std::uint64_t begin = std::max(write.offset, task.begin);
      const std::uint64_t size = std::min(write.offset + write.item->bytes(), task.end) - begin;
      const std::size_t element = element_size(write.item->dtype());
      char* place = buffer.data() + (begin - task.begin);
      std::fill(place - (begin - position), place, '\0');
      if (size > 0) {
        write.item->fetch(static_cast<std::int64_t>((begin - write.offset) / element),
                          static_cast<std::int64_t>(size / element), place);
        checksum(write, begin - write.offset, {place, size});
      }
      position = begin + size;
    }
    return buffer;
  }

  void write(const WriteTask& task, std::span<const char> produced) {
    if (!task.is_direct) {
      put(task.begin, produced);
    } else {
      const RawWrite& write = task.writes[0];
      const std::uint64_t begin = std::max(write.offset, task.begin);
      const std::string_view item(write.item->dense_data(), write.item->bytes());
      // The task checksums the chunks that start in it.
      const std::uint64_t first_chunk = round_up(begin - write.offset, format::kChunkBytes);
      const std::uint64_t last_chunk_end = round_up(task.end - write.offset, format::kChunkBytes);
      if (first_chunk < last_chunk_end) {
        checksum(write, first_chunk, item.substr(first_chunk, last_chunk_end - first_chunk));
      }
      put(task.begin, std::string(begin - task.begin, '\0'));
      put(begin, item.substr(begin - write.offset, task.end - begin));
    }
    progress_.advance(task.end - task.begin);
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
    }
    return std::move(checksums_);
  }

 private:
  /// `bytes` are whole chunks of an item, from `start` within it.
  void checksum(const RawWrite& write, std::uint64_t start, std::string_view bytes) {
    format::Checksums& checksums = checksums_[&write - writes_.data()];
    if (checksums.chunks.empty()) {
      checksums.whole = crc32c(bytes);
      return;
    }
    for (std::size_t done = 0; done < bytes.size(); done += format::kChunkBytes) {
      checksums.chunks[(start + done) / format::kChunkBytes] = crc32c(bytes.substr(done, format::kChunkBytes));
    }
  }

  void put(std::uint64_t offset, std::span<const char> bytes) const {
    if (file_ != nullptr && !bytes.empty()) {
      file_->write(offset, bytes);
    }
  }

  WritableFile* file_;
  std::span<const RawWrite> writes_;
  Progress& progress_;
  std::vector<format::Checksums> checksums_;
};

}  // namespace

std::vector<format::Checksums> write_raw(WritableFile* file, std::span<const RawWrite> writes, bool in_order,
                                         int threads, Progress& progress) {
  const std::vector<WriteTask> tasks = deal_write_tasks(writes);
  std::uint64_t largest_buffer = 1;
  for (const WriteTask& task : tasks) {
    largest_buffer = std::max(largest_buffer, task.is_direct ? 0 : task.end - task.begin);
  }
  threads = static_cast<int>(std::min<std::uint64_t>(threads, kBufferBudget / largest_buffer));

  RawTransfer transfer(file, writes, progress);
  TurnTaker turns;
  parallel_for(tasks.size(), threads, [&](std::size_t index, Scratch& scratch) {
    try {
      const std::span<const char> produced = transfer.produce(tasks[index], scratch);
      if (!in_order || turns.wait_for(index)) {
        transfer.write(tasks[index], produced);
      }
    } catch (...) {
      turns.pass_on(true);
      throw;
    }
    turns.pass_on(false);
  });
  return transfer.finish();
}

}  // namespace tensorkeep
