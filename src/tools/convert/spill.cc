#include "tools/convert/spill.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "engine/read/raw_reader.h"
#include "engine/write/raw_writer.h"
#include "storage/files.h"
#include "storage/paths.h"
#include "storage/pending_file.h"
#include "tensor/copy.h"

namespace tensorkeep {
namespace {

/// Up to this size, reading the input a few times costs less than writing it once more.
constexpr std::uint64_t kLargestUnspilledBytes = 4 * TensorExpression::kLargestBatchBytes;

/// Names sort as the numbers do.
std::string spilled_name(std::size_t entry) { return fmt::format("{:012}", entry); }

class SpillSource final : public Source {
 public:
  SpillSource(const std::shared_ptr<Storage>& storage, const std::string& path, format::Catalogue catalogue)
      : catalogue_(std::move(catalogue)), files_(storage, [path](std::uint32_t) { return path; }), numbers_(files_) {
    files_.open(0);
  }

  const format::Catalogue& catalogue() const override { return catalogue_; }
  const FileTable& files() const override { return files_; }
  bool replaced() const override { return false; }

  void read(std::span<const PieceRead> reads, const ReadOptions& options, Progress& progress) const override {
    numbers_.read(reads, options, progress);
  }

 private:
  format::Catalogue catalogue_;
  FileTable files_;
  RawReader numbers_;
};

class SpilledValue final : public TensorExpression {
 public:
  SpilledValue(const TensorExpression& value, const std::unique_ptr<const OpenCheckpoint>& file, std::string name)
      : TensorExpression(value.dtype(), value.shape(), value.element_bytes(), value.batch(), true),
        file_(file),
        name_(std::move(name)) {}

  void fill(const Box& box, const MutableTensorView& out) const override {
    const ReadRequest request{name_, box};
    const OpenCheckpoint::Target target{out.data, is_dense(out) ? nullptr : &out.strides};
    file_->read(file_->select({&request, 1}), {&target, 1});
  }

 private:
  const std::unique_ptr<const OpenCheckpoint>& file_;
  std::string name_;
};

}  // namespace

Lazy Spill::permuted(Lazy input, const std::vector<std::size_t>& axes) {
  const bool moves_first_axis = !axes.empty() && axes[0] != 0;
  const std::uint64_t bytes = byte_size(input->dtype(), input->shape());
  const bool rows_fit_a_batch = !moves_first_axis && bytes > 0 && !axes.empty() &&
                                bytes / input->shape()[0] <= TensorExpression::kLargestBatchBytes;
  if (bytes <= kLargestUnspilledBytes || rows_fit_a_batch || std::ranges::is_sorted(axes) ||
      holds_strings(input->dtype()) || input->needs_spill()) {
    return lazy_permuted(std::move(input), axes);
  }
  Entry& entry = entries_.emplace_back(Entry{lazy_permuted(input, axes), {}});
  const Tiling blocks(input->shape(), entry.value->batch());
  for (std::int64_t block = 0; block < blocks.size(); ++block) {
    entry.blocks.push_back(in_order_of(axes, blocks[block]));
  }
  return std::make_shared<SpilledValue>(*entry.value, file_, spilled_name(entries_.size() - 1));
}

void Spill::write(const std::string& destination, const IoOptions& io) {
  if (entries_.empty()) {
    return;
  }
  std::shared_ptr<Storage> storage = storage_for(destination, io);
  // If this process dies, the next save to `destination` takes the file for a pending one of its own, and removes it.
  std::string path = pending_path(destination);
  if (!storage->traits().is_file_system) {
    const char* folder = std::getenv("TMPDIR");
    storage = local_storage();
    path = pending_path(join_path(folder != nullptr && *folder != '\0' ? folder : "/tmp", "tensorkeep"));
  }
  make_folders(*storage, folder_of(path), true);
  try {
    file_ = std::make_unique<OpenCheckpoint>(Location{Format::kV2, path}, write_file(storage, path, io),
                                             ReadOptions{.io = {.threads = io.threads}});
  } catch (...) {
    remove_quietly(*storage, path);
    throw;
  }
  storage->remove(path);
}

std::unique_ptr<Source> Spill::write_file(const std::shared_ptr<Storage>& storage, const std::string& path,
                                          const IoOptions& io) const {
  std::vector<WriteItem> items;
  for (std::size_t entry = 0; entry < entries_.size(); ++entry) {
    const WriteItem whole(spilled_name(entry), stream_of(*entries_[entry].value), {});
    for (const Box& block : entries_[entry].blocks) {
      items.push_back(whole.part(block));
    }
  }
  std::vector<RawWrite> writes;
  writes.reserve(items.size());
  std::uint64_t size = 0;
  for (const WriteItem& item : items) {
    writes.push_back({&item, std::exchange(size, size + item.bytes())});
  }

  Progress progress(io, size);
  const std::unique_ptr<WritableFile> file = storage->create(path, size, false);
  std::vector<format::Checksums> checksums = write_raw(file.get(), writes, false, thread_count(io.threads), progress);
  file->close();

  format::Catalogue catalogue;
  for (std::size_t entry = 0, next = 0; entry < entries_.size(); ++entry) {
    const auto& [value, blocks] = entries_[entry];
    std::vector<format::Piece> pieces;
    for (; pieces.size() < blocks.size(); ++next) {
      pieces.push_back({0, writes[next].offset, items[next].bytes(), std::move(checksums[next])});
    }
    catalogue.add(
        {spilled_name(entry), value->dtype(), value->shape(), blocks, byte_size(value->dtype(), value->shape())},
        pieces);
  }
  return std::make_unique<SpillSource>(storage, path, std::move(catalogue));
}

}  // namespace tensorkeep
