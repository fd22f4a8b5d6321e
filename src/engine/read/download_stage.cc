#include "engine/read/download_stage.h"

#include <algorithm>
#include <iterator>

#include "platform/spare_memory.h"

namespace tensorkeep {
namespace {

/// What stays in memory whatever room there is.
constexpr std::uint64_t kStageMemoryBytes = std::uint64_t{128} << 20U;

class StagedFile : public ReadableFile {
 public:
  StagedFile(std::shared_ptr<DownloadStage> stage, std::uint32_t file, std::shared_ptr<const ReadableFile> remote)
      : stage_(std::move(stage)), file_(file), remote_(std::move(remote)) {}

  const FileStatus& status() const override { return remote_->status(); }
  std::shared_ptr<const char> map() const override { return remote_->map(); }

  std::size_t read(std::uint64_t offset, std::span<char> out) const override {
    return stage_->read(file_, *remote_, offset, out);
  }

 private:
  std::shared_ptr<DownloadStage> stage_;
  std::uint32_t file_;
  std::shared_ptr<const ReadableFile> remote_;
};

}  // namespace

std::size_t DownloadStage::read(std::uint32_t file, const ReadableFile& remote, std::uint64_t offset,
                                std::span<char> out) {
  for (std::size_t done = 0; done < out.size();) {
    const std::uint64_t position = offset + done;
    std::unique_lock lock(mutex_);
    const auto next = run_from({file, position});
    const bool is_in_file = next != runs_.end() && next->first.first == file;
    const std::uint64_t start = is_in_file ? next->first.second : UINT64_MAX;
    const Run run = is_in_file ? next->second : Run();
    lock.unlock();

    const std::uint64_t stop = start > position ? start : start + run.size;
    const std::span<char> part = out.subspan(done, std::min<std::uint64_t>(out.size() - done, stop - position));
    if (start > position) {
      if (const std::size_t got = remote.read(position, part); got < part.size()) {
        return done + got;
      }
      keep({file, position}, part);
    } else if (run.memory) {
      run.memory->copy(part.data(), part.size(), run.at + (position - start));
    } else {
      disk_->read(run.at + (position - start), part);
    }
    done += part.size();
  }
  return out.size();
}

bool DownloadStage::holds(std::uint32_t file, std::uint64_t offset, std::uint64_t size) const {
  const std::lock_guard lock(mutex_);
  std::uint64_t position = offset;
  for (auto run = run_from({file, offset}); position < offset + size; ++run) {
    if (run == runs_.end() || run->first > Place(file, position)) {
      return false;
    }
    position = run->first.second + run->second.size;
  }
  return true;
}

std::uint64_t DownloadStage::take_overflow() {
  const std::lock_guard lock(mutex_);
  return std::exchange(overflow_, 0);
}

bool DownloadStage::is_heavy() const {
  const std::lock_guard lock(mutex_);
  return in_memory_ > kStageMemoryBytes;
}

std::map<DownloadStage::Place, DownloadStage::Run>::const_iterator DownloadStage::run_from(Place place) const {
  const auto next = runs_.upper_bound(place);
  if (next == runs_.begin()) {
    return next;
  }
  const auto& [start, run] = *std::prev(next);
  return start.first == place.first && place.second < start.second + run.size ? std::prev(next) : next;
}

void DownloadStage::keep(Place place, std::span<const char> bytes) {
  const auto [file, offset] = place;
  const std::uint64_t end = offset + bytes.size();
  const std::optional<Run> stored = owner_ == process_id() ? store(bytes) : std::nullopt;
  const std::lock_guard lock(mutex_);
  if (!stored) {
    overflow_ += bytes.size();
    return;
  }
  // Another thread may have kept some of the same bytes meanwhile, so this run fills just the gaps.
  for (std::uint64_t position = offset; position < end;) {
    const auto next = run_from({file, position});
    const bool is_in_file = next != runs_.end() && next->first.first == file;
    const std::uint64_t stop = is_in_file ? std::min(next->first.second, end) : end;
    if (position < stop) {
      runs_.emplace(Place(file, position), Run{stop - position, stored->memory, position - offset + stored->at});
    }
    position = stop == end ? end : stop + next->second.size;
  }
}

std::optional<DownloadStage::Run> DownloadStage::store(std::span<const char> bytes) {
  const auto in_memory_within = [&](std::uint64_t limit) -> std::optional<Run> {
    std::unique_lock lock(mutex_);
    if (in_memory_ + bytes.size() > limit) {
      return std::nullopt;
    }
    in_memory_ += bytes.size();
    lock.unlock();
    return Run{bytes.size(), std::make_shared<const std::string>(bytes.data(), bytes.size())};
  };
  if (std::optional<Run> run = in_memory_within(kStageMemoryBytes)) {
    return run;
  }
  {
    const std::lock_guard lock(mutex_);
    if (!disk_) {
      disk_ = std::make_unique<SpillFile>();
      // As much again may be needed for where the bytes are going.
      spare_memory_ = spare_memory() / 3;
    }
  }
  if (const std::optional<std::uint64_t> at = disk_->append(bytes)) {
    return Run{bytes.size(), nullptr, *at};
  }
  return in_memory_within(kStageMemoryBytes + spare_memory_);
}

std::shared_ptr<const ReadableFile> staged_file(std::shared_ptr<DownloadStage> stage, std::uint32_t file,
                                                std::shared_ptr<const ReadableFile> remote) {
  return std::make_shared<StagedFile>(std::move(stage), file, std::move(remote));
}

}  // namespace tensorkeep
