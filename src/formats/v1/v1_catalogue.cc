#include "formats/v1/v1_catalogue.h"

#include <fmt/core.h>

#include <algorithm>

#include "codec/wire.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/v1/tensor_slices.h"
#include "tensor/box.h"

namespace tensorkeep {
namespace {

std::string whole_axes_key(const TensorInfo& tensor) {
  return format::slice_key(tensor.name, Slice(tensor.shape.size()));
}

/// One tensor, as far as the files read so far describe it.
struct UnitedTensor {
  TensorInfo info;
  std::vector<format::Piece> pieces;
  std::exception_ptr defect;
};

/// The blocks of one file, and how much of each the pieces listed so far must take.
class V1Blocks {
 public:
  explicit V1Blocks(const ReadableFile& file)
      : ranges_(ranges_of(file)),
        blocks_(format::read_table_index(file.status().size, ranges_)),
        loads_(blocks_.size()) {
    if (blocks_.empty()) {
      throw CorruptError("it is a table with no entries");
    }
  }

  std::vector<TensorInfo> listing() const {
    return format::decode_v1_listing(format::read_block(blocks_[0].handle, ranges_, limits::kIndexBytes));
  }

  /// The block for `key`, which must have room for `bytes` more. That keeps a small file from claiming huge tensors.
  format::BlockHandle place(const std::string& key, std::uint64_t bytes) {
    const auto block = std::ranges::lower_bound(blocks_, key, {}, &format::TableBlock::upper_key);
    if (block == blocks_.end()) {
      throw CorruptError("a piece of it is listed but not stored");
    }
    Load& load = loads_[block - blocks_.begin()];
    if (!load.capacity && load.taken + bytes > block->handle.size) {
      load.capacity = format::block_contents_size(block->handle, ranges_);
    }
    if (load.taken + bytes > load.capacity.value_or(block->handle.size)) {
      throw CorruptError(fmt::format("its shape calls for at least {} bytes, more than the file holds for it", bytes));
    }
    load.taken += bytes;
    return block->handle;
  }

 private:
  struct Load {
    std::uint64_t taken = 0;
    /// The size once decompressed, looked up only when the stored size is not enough.
    std::optional<std::uint64_t> capacity;
  };

  format::RangeReader ranges_;
  std::vector<format::TableBlock> blocks_;
  std::vector<Load> loads_;
};

void add_listed_pieces(UnitedTensor& united, const TensorInfo& listed, V1Blocks& blocks, const FileTable& files,
                       std::uint32_t file) {
  TensorInfo& info = united.info;
  if (listed.dtype != info.dtype || listed.shape != info.shape) {
    throw CorruptError(fmt::format("it is {} {} in {}, but {} {} in {}", dtype_name(info.dtype), shape_text(info.shape),
                                   files.path(united.pieces[0].file), dtype_name(listed.dtype),
                                   shape_text(listed.shape), files.path(file)));
  }
  format::require_known_dtype(info.dtype);
  const format::ValueField* field = format::value_field(info.dtype);
  if (field == nullptr) {
    throw UnsupportedError(fmt::format("a V1 file cannot hold {}", dtype_name(info.dtype)));
  }
  const std::uint64_t bytes_in_memory = byte_size(info.dtype, info.shape);
  const std::uint64_t least_per_element =
      field->coding == format::ValueField::Coding::kFixed ? element_size(info.dtype) : 1;
  for (const Slice& slice : listed.slices) {
    const std::int64_t count = volume(resolve(slice, info.shape));
    const format::BlockHandle block = blocks.place(format::slice_key(info.name, slice), count * least_per_element);
    format::add_stored_slice(info, slice);
    united.pieces.push_back({.file = file, .offset = block.offset, .size = block.size});
    // The listing does not give the size of strings. A block that large holds one piece; for others, guess.
    constexpr std::uint64_t kGuessedStringBytes = 16;
    const bool fills_block = block.size > 2 * format::kChunkBytes;
    info.bytes = !holds_strings(info.dtype)
                     ? bytes_in_memory
                     : info.bytes + (fills_block ? block.size : std::min(block.size, count * kGuessedStringBytes));
  }
}

}  // namespace

std::string V1Catalogue::key_of(const TensorInfo& tensor, const Slice* slice) const {
  if (slice != nullptr) {
    return format::slice_key(tensor.name, *slice);
  }
  const auto unusual = unusual_keys.find(tensor.name);
  return unusual == unusual_keys.end() ? whole_axes_key(tensor) : unusual->second;
}

V1Catalogue read_v1_catalogue(const FileTable& files, std::uint32_t count) {
  std::map<std::string, UnitedTensor> tensors;
  for (std::uint32_t file = 0; file < count; ++file) {
    try {
      const std::shared_ptr<const ReadableFile> opened = files.open(file);
      V1Blocks blocks(*opened);
      for (const TensorInfo& listed : blocks.listing()) {
        const auto [entry, is_new] = tensors.try_emplace(listed.name);
        UnitedTensor& united = entry->second;
        if (is_new) {
          united.info = {listed.name, listed.dtype, listed.shape};
        }
        if (!united.defect) {
          united.defect = format::defect_of([&] { add_listed_pieces(united, listed, blocks, files, file); });
        }
      }
    } catch (const Error& error) {
      files.rethrow_about(file, "", error);
    }
  }

  V1Catalogue result;
  result.catalogue.reserve(tensors.size());
  for (auto& [name, united] : tensors) {
    TensorInfo& info = united.info;
    if (united.defect) {
      result.catalogue.add_unreadable(std::move(info), united.defect);
      continue;
    }
    if (info.slices.size() == 1 && covers(resolve(info.slices[0], info.shape), info.shape)) {
      if (info.slices[0] != Slice(info.shape.size())) {
        result.unusual_keys.emplace(name, format::slice_key(name, info.slices[0]));
      }
      info.slices.clear();
    }
    result.catalogue.add(std::move(info), united.pieces);
  }
  return result;
}

}  // namespace tensorkeep
