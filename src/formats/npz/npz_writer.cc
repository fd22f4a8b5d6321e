#include <fmt/core.h>

#include <unordered_set>

#include "codec/checksums.h"
#include "codec/npy.h"
#include "codec/zip.h"
#include "core/parallel.h"
#include "core/text.h"
#include "engine/write/export_plan.h"
#include "folder/commit.h"
#include "storage/pending_file.h"

namespace tensorkeep {
namespace {

/// NumPy finds an array by its name with or without ".npy", so of 'a' and 'a.npy' it would give 'a' for both.
void refuse_ambiguous_npz_names(const WritePlan& plan) {
  std::unordered_set<std::string_view> stems;
  for (const WriteItem& item : plan.items) {
    if (const std::string_view name = item.name(); name.ends_with(".npy")) {
      stems.insert(name.substr(0, name.rfind('.')));
    }
  }
  for (const WriteItem& item : plan.items) {
    if (stems.contains(item.name())) {
      throw UnsupportedError(fmt::format("{}: npz cannot hold both {} and {}, which NumPy takes for one name",
                                         plan.path, quote(item.name()), quote(item.name() + ".npy")));
    }
  }
}

void write_npz_archive(const WritePlan& plan, WritableFile& file) {
  std::uint64_t total = 0;
  for (const WriteItem& item : plan.items) {
    total += item.bytes();
  }
  Progress progress(plan.options.io, total);
  std::uint64_t written = 0;
  const auto put = [&](std::string_view bytes) {
    if (!bytes.empty()) {
      file.write(std::exchange(written, written + bytes.size()), bytes);
    }
  };
  std::string small_writes;
  format::ZipEncoder zip([&](std::string_view bytes) {
    if (small_writes.size() + bytes.size() <= format::kChunkBytes) {
      small_writes += bytes;
      return;
    }
    put(std::exchange(small_writes, {}));
    put(bytes);
  });
  for (const WriteItem& item : plan.items) {
    const std::string header = format::npy_header(item.dtype(), item.shape()).value();
    zip.add_member(item.name() + ".npy", header.size() + item.bytes(), [&] {
      zip.append(header);
      item.for_each_batch([&](const void* elements, std::int64_t count) {
        const std::size_t size = count * element_size(item.dtype());
        zip.append({static_cast<const char*>(elements), size});
        progress.advance(size);
      });
    });
  }
  zip.finish();
  put(small_writes);
}

}  // namespace

std::string write_npz(WritePlan plan) {
  prepare_export(plan);
  refuse_ambiguous_npz_names(plan);
  if (assign_shards(plan, false) > 1) {
    throw InvalidArgumentError(fmt::format("{}: npz is always one file, so it cannot be sharded", plan.path));
  }
  const SaveClaim claim(*plan.storage, plan.path, plan.options.durable);
  PendingFile pending(*plan.storage, plan.path, 0, plan.options.durable);
  write_npz_archive(plan, pending.file());
  pending.publish();
  return plan.path;
}

}  // namespace tensorkeep
