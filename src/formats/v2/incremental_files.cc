#include "formats/v2/incremental_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "core/errors.h"
#include "core/limits.h"
#include "formats/v2/bundle_writer.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

/// With more files to reuse than this, the smallest are written as one. TensorFlow opens all of them at once.
constexpr std::size_t kMostReusedFiles = 8;

}  // namespace

IncrementalFiles::IncrementalFiles(const WritePlan& plan, std::span<const WriteItem* const> items)
    : plan_(plan), items_(items.begin(), items.end()), unchanged_(items.size()) {
  for (const WriteItem* item : items) {
    total_bytes_ += item->bytes();
  }
  try {
    if (!plan.options.base.empty()) {
      base_.emplace(plan);
    }
  } catch (const Error& error) {
    warn(plan.options.io,
         fmt::format("{} is written in full, since its base cannot be read: {}", plan.path, error.what()));
  }
  if (base_) {
    Progress progress(plan.options.io, total_bytes_);
    unchanged_ = base_->compare(items, progress);
  }
  choose_files();
  if (files_.size() > limits::kShards) {
    throw UnsupportedError(
        fmt::format("{}: {} shards are past the limit of {}", plan.path, files_.size(), limits::kShards));
  }
}

void IncrementalFiles::choose_files() {
  Members changed;
  std::map<std::uint32_t, File> by_base_file;
  for (std::size_t index = 0; index < items_.size(); ++index) {
    if (const std::optional<UnchangedPiece>& same = unchanged_[index]) {
      File& file = by_base_file[same->stored->file];
      file.members.push_back(index);
      file.bytes += same->stored->size;
    } else {
      changed.push_back(index);
    }
  }
  for (auto& [base_file, file] : by_base_file) {
    file.is_reused = is_worth_reusing(base_file, file);
    files_.push_back(std::move(file));
  }
  std::ranges::stable_sort(files_, std::greater(),
                           [](const File& file) { return std::pair(file.is_reused, file.bytes); });

  // Files that are filled in turn are more than half full, on average.
  const std::uint64_t limit = plan_.options.max_shard_bytes;
  const std::size_t allowed = kMostReusedFiles + (limit == 0 ? 0 : 2 * (total_bytes_ / limit));
  const std::size_t reusable = std::ranges::count(files_, true, &File::is_reused);
  const std::size_t reused = reusable > allowed ? allowed - 2 : reusable;
  Members steady;
  for (const File& file : std::span(files_).subspan(reused)) {
    steady.insert(steady.end(), file.members.begin(), file.members.end());
  }
  std::ranges::sort(steady);
  files_.resize(reused);
  add_new_files(steady);
  add_new_files(changed);
  files_.resize(std::max<std::size_t>(files_.size(), 1));
}

bool IncrementalFiles::is_worth_reusing(std::uint32_t base_file, const File& file) const try {
  const std::uint64_t size = base_->status_of(base_file).size;
  const auto fits = [&](std::size_t index) {
    return unchanged_[index]->stored->offset + unchanged_[index]->stored->size <= size;
  };
  if (!std::ranges::all_of(file.members, fits)) {
    throw CorruptError(base_->path_of(base_file) + ": it is cut short");
  }
  const std::uint64_t limit = plan_.options.max_shard_bytes;
  const bool is_too_large = limit != 0 && size > limit && !(file.members.size() == 1 && size == file.bytes);
  // More bytes than the file has are those of entries that overlap.
  return size > 0 && file.bytes <= size && file.bytes >= size - size / 4 && !is_too_large;
} catch (const Error& error) {
  warn_of_rewrite(error.what());
  return false;
}

void IncrementalFiles::add_new_files(const Members& members) {
  ShardFiller filler(plan_.options.max_shard_bytes);
  for (const std::size_t& index : members) {
    if (!filler.add(*items_[index]) || &index == members.data()) {
      files_.emplace_back();
    }
    files_.back().members.push_back(index);
  }
}

std::vector<format::Piece> IncrementalFiles::write(ShardMaker& shards) {
  std::vector<format::Piece> pieces(items_.size());
  Progress progress(plan_.options.io, total_bytes_);
  for (int shard = 0; shard < count(); ++shard) {
    const Members& members = files_[shard].members;
    if (!files_[shard].is_reused || !reuse(shard, shards, pieces, progress)) {
      std::vector<const WriteItem*> items;
      std::ranges::transform(members, std::back_inserter(items), [&](std::size_t index) { return items_[index]; });
      const auto create = [&](std::uint64_t size) { return shards.create(shard, size); };
      auto member = members.begin();
      for (format::Piece& piece : write_data_file(plan_, create, items, progress)) {
        pieces[*member++] = std::move(piece);
      }
    }
    std::ranges::for_each(members, [&](std::size_t index) { pieces[index].file = shard; });
  }
  unchanged_.clear();
  base_.reset();
  return pieces;
}

bool IncrementalFiles::reuse(int shard, ShardMaker& shards, std::vector<format::Piece>& pieces, Progress& progress) {
  const Members& members = files_[shard].members;
  std::vector<const UnchangedPiece*> same;
  std::ranges::transform(members, std::back_inserter(same), [&](std::size_t index) { return &*unchanged_[index]; });
  const std::string from = base_->path_of(same[0]->stored->file);
  std::string path;
  try {
    path = shards.share(shard, from);
  } catch (const NotFoundError& error) {
    warn_of_rewrite(error.what());
    return false;
  }
  if (path.empty()) {
    if (!std::exchange(has_warned_of_sharing_, true)) {
      warn(plan_.options.io,
           fmt::format("what has not changed is written again, since the files in {} cannot be linked or copied in "
                       "place to {} with the permissions that they need",
                       folder_of(from).empty() ? "." : folder_of(from),
                       folder_of(plan_.path).empty() ? "." : folder_of(plan_.path)));
    }
    return false;
  }
  try {
    if (base_->needs_check(same) && !base_->check(path, same, progress)) {
      return false;
    }
  } catch (const Error& error) {
    progress.advance(0);  // It throws again if the error was a cancellation.
    warn_of_rewrite(fmt::format("{}: {}", from, error.what()));
    return false;
  }
  const std::uint32_t stamp = base_->stamp_of(plan_.storage->status(path).value_or(FileStatus()));
  for (const std::size_t index : members) {
    auto& [stored, checksums, is_strings] = *unchanged_[index];
    checksums.fingerprint->reuses = stored->checksums.fingerprint.value_or(format::Fingerprint()).reuses + 1;
    checksums.fingerprint->file_stamp = stamp;
    pieces[index] = {.offset = stored->offset, .size = stored->size, .checksums = std::move(checksums)};
    progress.advance(items_[index]->bytes());
  }
  return true;
}

void IncrementalFiles::warn_of_rewrite(std::string_view cause) const {
  warn(plan_.options.io, fmt::format("{}; {} gets a new file in its place, and `tensorkeep verify {}` names the "
                                     "checkpoints that are affected",
                                     cause, plan_.path, plan_.options.base));
}

}  // namespace tensorkeep
