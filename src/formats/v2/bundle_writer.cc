#include "formats/v2/bundle_writer.h"

#include <fmt/core.h>

#include <algorithm>

#include "codec/fingerprint.h"
#include "core/errors.h"
#include "core/text.h"
#include "engine/write/raw_writer.h"
#include "formats/v2/bundle.h"
#include "formats/v2/bundle_strings.h"
#include "formats/v2/incremental_files.h"

namespace tensorkeep {
namespace {

format::StringBatches batches_of(const WriteItem& item) {
  return [&item](const std::function<void(std::span<const std::string>)>& visit) {
    item.for_each_batch([&](const void* elements, std::int64_t count) {
      visit({static_cast<const std::string*>(elements), static_cast<std::size_t>(count)});
    });
  };
}

/// Back to back, as TensorFlow does it, except that a large piece of numbers starts on a page.
std::vector<format::Piece> lay_out_data_file(std::span<const WriteItem* const> items) {
  std::vector<format::Piece> pieces;
  pieces.reserve(items.size());
  std::uint64_t end = 0;
  for (const WriteItem* item : items) {
    if (holds_strings(item->dtype())) {
      pieces.push_back({.offset = end, .size = format::encoded_strings_size(item->dtype(), batches_of(*item))});
    } else {
      const bool is_large = item->bytes() > format::kLargePieceBytes;
      pieces.push_back({.offset = is_large ? round_up(end, kPageBytes) : end, .size = item->bytes()});
    }
    end = pieces.back().offset + pieces.back().size;
  }
  return pieces;
}

void write_string_piece(WritableFile& file, const WriteItem& item, format::Piece& piece, Progress& progress,
                        bool with_fingerprint) {
  format::PieceHasher hasher;
  std::string buffer;
  std::uint64_t written = 0;
  const auto put = [&](std::string_view bytes) {
    file.write(piece.offset + written, bytes);
    hasher.add(with_fingerprint ? bytes : "");
    written += bytes.size();
    progress.advance(bytes.size());
  };
  piece.checksums.whole = format::encode_strings(item.dtype(), batches_of(item), [&](std::string_view bytes) {
    if (buffer.size() + bytes.size() > format::kChunkBytes) {
      put(std::exchange(buffer, {}));
    }
    if (bytes.size() > format::kChunkBytes) {
      put(bytes);
    } else {
      buffer += bytes;
    }
  });
  put(buffer);
  if (written != piece.size) {
    throw InvalidArgumentError(
        fmt::format("tensor {}: its strings changed while they were being saved", quote(item.name())));
  }
  if (with_fingerprint) {
    piece.checksums.fingerprint = {hasher.finish()};
  }
}

std::string publish_bundle(const WritePlan& plan, int shards, std::span<const format::BundleEntry> entries,
                           Staging& staging) {
  return staging.publish([&](int generation) {
    return with_context([&] { return plan.path; },
                        [&] { return format::encode_bundle_index({.shards = shards + generation}, entries); });
  });
}

std::string write_incremental_bundle(WritePlan plan, Staging& staging) {
  // This cuts up what is too large for a file. Which file each piece goes to depends on whether it has changed.
  assign_shards(plan, true);
  std::vector<const WriteItem*> items;
  std::ranges::transform(plan.items, std::back_inserter(items), [](const WriteItem& item) { return &item; });
  IncrementalFiles files(plan, items);
  staging.begin(files.count());
  std::vector<format::BundleEntry> entries;
  for (format::Piece& piece : files.write(staging)) {
    const WriteItem& item = plan.items[entries.size()];
    entries.push_back({item.name(), item.dtype(), &item.full_shape(), &item.slice(), std::move(piece)});
  }
  return publish_bundle(plan, files.count(), entries, staging);
}

}  // namespace

format::Piece fingerprint_strings(const WriteItem& item) {
  format::Piece piece;
  format::PieceHasher hasher;
  piece.checksums.whole = format::encode_strings(item.dtype(), batches_of(item), [&](std::string_view bytes) {
    hasher.add(bytes);
    piece.size += bytes.size();
  });
  piece.checksums.fingerprint = {hasher.finish()};
  return piece;
}

std::vector<format::Piece> write_data_file(const WritePlan& plan, const FileCreator& create,
                                           std::span<const WriteItem* const> items, Progress& progress) {
  std::vector<format::Piece> pieces = lay_out_data_file(items);
  const auto end_before = [&](std::size_t index) {
    return index == 0 ? 0 : pieces[index - 1].offset + pieces[index - 1].size;
  };
  const std::unique_ptr<WritableFile> file = create(end_before(pieces.size()));
  const bool in_order = !plan.storage->traits().is_file_system;
  const int threads = thread_count(plan.options.io.threads);

  for (std::size_t index = 0; index < items.size();) {
    if (holds_strings(items[index]->dtype())) {
      write_string_piece(*file, *items[index], pieces[index], progress, plan.is_incremental());
      ++index;
      continue;
    }
    if (const std::uint64_t gap = pieces[index].offset - end_before(index); gap > 0) {
      file->write(end_before(index), std::string(gap, '\0'));
    }
    std::vector<RawWrite> numbers;
    for (std::size_t next = index; next < items.size() && !holds_strings(items[next]->dtype()); ++next) {
      numbers.push_back({items[next], pieces[next].offset});
    }
    for (format::Checksums& checksums :
         write_raw(file.get(), numbers, in_order, threads, progress, plan.is_incremental())) {
      pieces[index++].checksums = std::move(checksums);
    }
  }
  file->close();
  return pieces;
}

std::string write_bundle(WritePlan plan, Staging& staging) {
  if (plan.is_incremental()) {
    return write_incremental_bundle(std::move(plan), staging);
  }
  const int shards = assign_shards(plan, true);
  std::vector<std::vector<const WriteItem*>> by_shard(shards);
  std::vector<format::BundleEntry> entries;
  entries.reserve(plan.items.size());
  std::uint64_t total = 0;
  std::uint64_t largest_batch = 0;
  for (const WriteItem& item : plan.items) {
    by_shard[item.shard()].push_back(&item);
    entries.push_back({item.name(), item.dtype(), &item.full_shape(), &item.slice()});
    total += item.bytes();
    if (item.dense_data() == nullptr) {
      largest_batch =
          std::max(largest_batch, std::min(item.bytes(), item.batch_elements() * element_size(item.dtype())));
    }
  }

  staging.begin(shards);
  Progress progress(plan.options.io, total);
  // A file system takes writes to separate files faster than to one, so with enough shards each thread has its own.
  const int threads = thread_count(plan.options.io.threads);
  const bool side_by_side =
      shards >= threads && plan.storage->traits().is_file_system && largest_batch <= format::kLargePieceBytes;
  const auto write_shard = [&](std::size_t shard) {
    const int number = static_cast<int>(shard);
    const auto create = [&](std::uint64_t size) { return staging.create(number, size); };
    std::vector<format::Piece> pieces = write_data_file(plan, create, by_shard[shard], progress);
    for (std::size_t index = 0; index < pieces.size(); ++index) {
      pieces[index].file = number;
      entries[by_shard[shard][index] - plan.items.data()].piece = std::move(pieces[index]);
    }
  };
  if (side_by_side) {
    parallel_for(shards, threads, [&](std::size_t shard, Scratch&) { write_shard(shard); });
  } else {
    for (int shard = 0; shard < shards; ++shard) {
      write_shard(shard);
    }
  }
  return publish_bundle(plan, shards, entries, staging);
}

}  // namespace tensorkeep
