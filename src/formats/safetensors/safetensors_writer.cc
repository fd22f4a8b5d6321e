#include "formats/safetensors/safetensors_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "codec/json_walk.h"
#include "core/errors.h"
#include "core/text.h"
#include "engine/write/export_plan.h"
#include "engine/write/raw_writer.h"
#include "formats/safetensors/packed_floats.h"
#include "formats/safetensors/safetensors.h"
#include "formats/safetensors/safetensors_names.h"
#include "storage/paths.h"

namespace tensorkeep {
namespace {

/// One file that is to be written.
class SafetensorsFile {
 public:
  /// Throws UnsupportedError if the header would be too large.
  SafetensorsFile(std::vector<const WriteItem*> items, const std::map<std::string, std::string>& metadata)
      : items_(std::move(items)), metadata_(&metadata) {
    // The format has no padding, so only the widest elements first keeps every tensor aligned.
    std::ranges::stable_sort(items_, std::greater<>(),
                             [](const WriteItem* item) { return element_size(item->dtype()); });
    for (const WriteItem* item : items_) {
      writes_.push_back({packed_bits(item->dtype()) == 0 ? item : &packed_.emplace_back(packed_bytes_of(*item))});
    }
    size_ = encode_header(std::vector<format::Checksums>(writes_.size())).bytes.size();
    for (RawWrite& write : writes_) {
      write.offset = std::exchange(size_, size_ + write.item->bytes());
    }
  }

  std::uint64_t size() const { return size_; }

  /// The header holds the checksums of the data. Where it has to be written first, the data is produced twice.
  void write(WritableFile& file, bool in_order, int threads, Progress& progress) {
    const format::EncodedSafetensorsHeader header =
        encode_header(write_raw(in_order ? nullptr : &file, writes_, false, threads, progress));
    file.write(0, header.bytes);
    header_crc_ = header.header_crc;
    if (in_order && encode_header(write_raw(&file, writes_, true, threads, progress)).bytes != header.bytes) {
      throw InvalidArgumentError("the values changed while they were being saved");
    }
  }

  format::SafetensorsIndex::Shard describe(std::string file) const {
    format::SafetensorsIndex::Shard shard{std::move(file), {}, header_crc_};
    for (const RawWrite& write : writes_) {
      shard.tensors.push_back(write.item->name());
    }
    std::ranges::sort(shard.tensors);
    return shard;
  }

 private:
  format::EncodedSafetensorsHeader encode_header(std::vector<format::Checksums> checksums) const {
    std::vector<format::SafetensorsRecord> records;
    records.reserve(writes_.size());
    for (std::size_t index = 0; index < writes_.size(); ++index) {
      const WriteItem& item = *items_[index];
      records.push_back({item.name(), item.dtype(), &item.shape(), std::move(checksums[index])});
    }
    return format::encode_safetensors_header(records, *metadata_);
  }

  std::vector<const WriteItem*> items_;
  const std::map<std::string, std::string>* metadata_;
  /// One for each item. It leads to the item itself, or to its bytes in `packed_`, which stay in place through a move.
  std::vector<RawWrite> writes_;
  std::list<WriteItem> packed_;
  std::uint64_t size_ = 0;
  std::uint32_t header_crc_ = 0;
};

/// An index lists only files that hold a tensor, so a sharded checkpoint gets no others.
std::vector<SafetensorsFile> lay_out_safetensors(const WritePlan& plan, int shards, bool is_sharded) {
  std::vector<std::vector<const WriteItem*>> by_shard(shards);
  for (const WriteItem& item : plan.items) {
    by_shard[item.shard()].push_back(&item);
  }
  std::vector<SafetensorsFile> files;
  for (std::vector<const WriteItem*>& items : by_shard) {
    if (!is_sharded || !items.empty()) {
      with_context([&] { return plan.path; }, [&] { files.emplace_back(std::move(items), plan.options.metadata); });
    }
  }
  return files;
}

std::string encode_index_of(const std::string& path, std::span<const SafetensorsFile> files, std::uint64_t data_bytes,
                            int generation) {
  const int count = static_cast<int>(files.size());
  format::SafetensorsIndex index;
  for (int shard = 0; shard < count; ++shard) {
    index.shards.push_back(files[shard].describe(base_name(safetensors_shard_path(path, shard, count, generation))));
  }
  return with_context([&] { return path; }, [&] { return format::encode_safetensors_index(index, data_bytes); });
}

}  // namespace

std::string safetensors_obstacle(std::string_view name, DType dtype, const Shape& shape) {
  if (!format::safetensors_dtype(dtype)) {
    return fmt::format("it is {}", dtype_name(dtype));
  }
  if (!stored_size(dtype, shape)) {
    return fmt::format("{} of {} end within a byte", counted(element_count(shape), "value"), dtype_name(dtype));
  }
  if (!format::is_utf8(name)) {
    return "its name is not UTF-8";
  }
  return name == format::kSafetensorsMetadataKey ? "the format reserves that name" : "";
}

std::string write_safetensors(WritePlan plan, Staging& staging) {
  prepare_export(plan, safetensors_obstacle);
  const int shards = assign_shards(plan, false);
  const bool names_index = plan.path.ends_with(kSafetensorsIndexSuffix);
  const bool is_sharded = shards > 1 || names_index;
  const std::string path = plan.path.substr(0, plan.path.size() - (names_index ? kSafetensorsIndexSuffix.size() : 0));
  if (const std::string name = base_name(path);
      is_sharded && (!format::is_utf8(name) || !format::may_name_safetensors_shard(name))) {
    throw InvalidArgumentError(fmt::format("{}: a JSON index cannot list shards that are named after it", plan.path));
  }
  std::vector<SafetensorsFile> files = lay_out_safetensors(plan, shards, is_sharded);

  const bool in_order = !plan.storage->traits().is_file_system;
  const int threads = thread_count(plan.options.io.threads);
  std::uint64_t data_bytes = 0;
  for (const WriteItem& item : plan.items) {
    data_bytes += stored_size(item.dtype(), item.shape()).value();
  }
  Progress progress(plan.options.io, in_order ? 2 * data_bytes : data_bytes);

  staging.begin(is_sharded ? static_cast<int>(files.size()) : 0);
  for (std::size_t shard = 0; shard < files.size(); ++shard) {
    const std::unique_ptr<WritableFile> file = staging.create(static_cast<int>(shard), files[shard].size());
    files[shard].write(*file, in_order, threads, progress);
    file->close();
  }
  return staging.publish([&](int generation) { return encode_index_of(path, files, data_bytes, generation); });
}

}  // namespace tensorkeep
