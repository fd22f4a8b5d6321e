#include "formats/v2/base_bundle.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <random>

#include "core/crc32c.h"
#include "engine/write/raw_writer.h"
#include "formats/file_names.h"
#include "formats/v2/bundle_source.h"
#include "formats/v2/bundle_writer.h"
#include "platform/fork.h"
#include "storage/files.h"
#include "storage/local/page_cache.h"

namespace tensorkeep {
namespace {

/// A file is read before its first reuse, and again after so many more.
constexpr std::uint32_t kReusesBetweenChecks = 16;
/// The count stands still where saves are rare or all have one base, so the files of a base this old are read too.
constexpr std::chrono::hours kOldBase{24};

/// Whether the first bytes of an item already show that it has changed. That spares most changed items a pass.
bool differs_at_head(const WriteItem& item, const format::Piece& stored) {
  if (!stored.checksums.fingerprint || item.bytes() <= format::kHeadBytes) {
    return false;
  }
  alignas(kVectorBytes) std::array<char, format::kHeadBytes> head;
  item.fetch_bytes(0, head);
  return crc32c({head.data(), head.size()}) != stored.checksums.fingerprint->head_crc;
}

bool may_be_same(const format::Checksums& item, const format::Checksums& stored) {
  return item.whole == stored.whole &&
         (!stored.fingerprint || (item.fingerprint && item.fingerprint->hash == stored.fingerprint->hash));
}

/// The chunks of some pieces of one file, in the order of the pieces.
struct StoredChunks {
  std::vector<ContentHash> hashes;
  std::vector<std::uint32_t> crcs;
};

StoredChunks read_stored_chunks(const ReadableFile& file, std::span<const UnchangedPiece* const> pieces,
                                const WritePlan& plan, Progress& progress) {
  struct Chunk {
    std::uint64_t begin;
    std::uint64_t end;
    std::size_t number;
  };
  std::vector<Chunk> chunks;
  for (const UnchangedPiece* piece : pieces) {
    const std::uint64_t end = piece->stored->offset + piece->stored->size;
    for (std::uint64_t begin = piece->stored->offset; begin < end; begin += format::kChunkBytes) {
      chunks.push_back({begin, std::min(begin + format::kChunkBytes, end), chunks.size()});
    }
  }
  std::ranges::sort(chunks, {}, &Chunk::begin);

  const StorageTraits traits = plan.storage->traits();
  const std::uint64_t request_bytes = std::clamp<std::uint64_t>(traits.request_bytes, 1U << 20U, 8U << 20U);
  std::vector<std::span<const Chunk>> requests;
  for (const Chunk& chunk : chunks) {
    if (!requests.empty() && chunk.end - requests.back()[0].begin <= request_bytes) {
      requests.back() = {requests.back().data(), &chunk + 1};
    } else {
      requests.emplace_back(&chunk, 1);
    }
  }
  StoredChunks found{std::vector<ContentHash>(chunks.size()), std::vector<std::uint32_t>(chunks.size())};
  constexpr int kReadsForADisk = 8;
  const int threads = thread_count(plan.options.io.threads, std::max(traits.concurrency, kReadsForADisk));
  parallel_for(requests.size(), threads, [&](std::size_t index, Scratch& scratch) {
    const std::uint64_t start = requests[index][0].begin;
    const std::span<char> bytes = scratch.take(std::ranges::max(requests[index], {}, &Chunk::end).end - start);
    if (traits.is_file_system) {
      read_ahead(file, start, bytes.size());
    }
    read_exactly(file, start, bytes);
    for (const Chunk& chunk : requests[index]) {
      const std::string_view part(bytes.data() + (chunk.begin - start), chunk.end - chunk.begin);
      found.hashes[chunk.number] = content_hash(part);
      found.crcs[chunk.number] = crc32c(part);
    }
    progress.advance(0);
  });
  return found;
}

}  // namespace

BaseBundle::BaseBundle(const WritePlan& plan) : plan_(plan), source_(open_bundle(plan.storage, plan.options.base)) {
  const std::chrono::duration<double> written(
      plan.storage->status(index_path(plan.options.base)).value_or(FileStatus()).modified);
  is_old_ = written.count() != 0 && std::chrono::system_clock::now().time_since_epoch() - written > kOldBase;
}

const format::Piece* BaseBundle::counterpart_of(const WriteItem& item) {
  const std::span<const TensorInfo> tensors = source_->catalogue().tensors();
  const auto tensor = std::ranges::lower_bound(tensors, item.name(), {}, &TensorInfo::name);
  if (tensor == tensors.end() || tensor->name != item.name() || tensor->dtype != item.dtype() ||
      tensor->shape != item.full_shape() || !source_->stores_plain_numbers()) {
    return nullptr;
  }
  const std::size_t position = tensor - tensors.begin();
  std::span<const format::Piece> pieces;
  if (format::defect_of([&] { pieces = source_->catalogue().pieces(position); })) {
    return nullptr;
  }
  if (tensor->slices.empty()) {
    return item.slice().empty() ? pieces.data() : nullptr;
  }
  const auto [known, is_new] = slices_.try_emplace(position);
  for (std::size_t index = 0; is_new && index < pieces.size(); ++index) {
    known->second.emplace(resolve(tensor->slices[index], tensor->shape), &pieces[index]);
  }
  const auto found = known->second.find(resolve(item.slice(), tensor->shape));
  return found == known->second.end() ? nullptr : found->second;
}

std::vector<std::optional<UnchangedPiece>> BaseBundle::compare(std::span<const WriteItem* const> items,
                                                               Progress& progress) {
  std::vector<const format::Piece*> stored;
  std::ranges::transform(items, std::back_inserter(stored),
                         [&](const WriteItem* item) { return counterpart_of(*item); });
  std::vector<std::optional<UnchangedPiece>> unchanged(items.size());
  std::vector<const WriteItem*> numbers;
  std::vector<std::size_t> positions;
  for (std::size_t index = 0; index < items.size(); ++index) {
    if (stored[index] == nullptr) {
      continue;
    }
    if (holds_strings(items[index]->dtype())) {
      format::Piece now = fingerprint_strings(*items[index]);
      if (now.size == stored[index]->size && may_be_same(now.checksums, stored[index]->checksums)) {
        unchanged[index] = {stored[index], std::move(now.checksums), true};
      }
    } else if (!differs_at_head(*items[index], *stored[index])) {
      numbers.push_back(items[index]);
      positions.push_back(index);
    }
    progress.advance(0);
  }
  auto position = positions.begin();
  for (format::Checksums& now : fingerprint_raw(numbers, thread_count(plan_.options.io.threads), progress)) {
    if (const std::size_t index = *position++; may_be_same(now, stored[index]->checksums)) {
      unchanged[index] = {stored[index], std::move(now)};
    }
  }
  return unchanged;
}

std::uint32_t BaseBundle::stamp_of(const FileStatus& status) const {
  // No process relies on another's check. A power cut or a copy of the folder may lie between the two, and either can
  // spoil a file without changing its size or its time.
  const std::uint32_t this_process = process_wide([] { return std::uint32_t{std::random_device()()}; });
  return crc32c(fmt::format("{} {}", status.size, status.version), this_process);
}

bool BaseBundle::needs_check(std::span<const UnchangedPiece* const> pieces) const try {
  const std::uint32_t file = pieces[0]->stored->file;
  const std::uint32_t stamp = stamp_of(status_of(file));
  const auto is_due = [&](const UnchangedPiece* piece) {
    const std::optional<format::Fingerprint>& known = piece->stored->checksums.fingerprint;
    return !known || known->reuses % kReusesBetweenChecks == 0 || known->file_stamp != stamp;
  };
  // If the base has been replaced, the file that was shared may be the newer one's.
  return is_old_ || std::ranges::any_of(pieces, is_due) || source_->replaced() ||
         plan_.storage->open(path_of(file))->status().version != status_of(file).version;
} catch (const NotFoundError&) {
  return true;
}

bool BaseBundle::check(const std::string& path, std::span<const UnchangedPiece* const> pieces,
                       Progress& progress) const {
  const std::unique_ptr<ReadableFile> file = plan_.storage->open(path);
  file->drop_cache();
  const StoredChunks found = read_stored_chunks(*file, pieces, plan_, progress);
  bool is_same = true;
  std::size_t first = 0;
  for (const UnchangedPiece* piece : pieces) {
    const format::Piece& stored = *piece->stored;
    const std::size_t count = format::chunk_count(stored.size);
    const std::optional<format::Fingerprint>& wanted = piece->checksums.fingerprint;
    if (!wanted || format::combine_hashes(std::span(found.hashes).subspan(first, count)) != wanted->hash) {
      is_same = false;
      // Where there was only a CRC to go by, sound bytes may be those of another value with the same CRC.
      const bool is_sound =
          !stored.checksums.fingerprint && !piece->is_strings &&
          format::combine_chunks(std::span(found.crcs).subspan(first, count), stored.size) == stored.checksums.whole;
      if (!is_sound && !source_->replaced()) {
        throw format::checksum_failure(stored.offset, stored.size);
      }
    }
    first += count;
  }
  return is_same;
}

}  // namespace tensorkeep
