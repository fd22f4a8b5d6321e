#include "tools/convert/shared_zeros.h"

#include <algorithm>

#include "core/crc32c.h"
#include "engine/read/file_table.h"
#include "formats/file_names.h"
#include "formats/v2/bundle.h"
#include "storage/files.h"
#include "storage/pending_file.h"
#include "tensor/copy.h"

namespace tensorkeep {
namespace {

class ZeroValue final : public TensorExpression {
 public:
  explicit ZeroValue(const TensorInfo& tensor)
      : TensorExpression(tensor.dtype, tensor.shape, element_size(tensor.dtype), format::kChunkBytes, false) {}

  void fill(const Box& /*box*/, const MutableTensorView& out) const override {
    const Tensor zero(dtype(), {});
    copy_elements(TensorView{dtype(), out.shape, zero.data(), Strides(out.shape.size(), 0)}, out);
  }
};

format::Checksums checksums_of_zeros(std::uint64_t size) {
  const std::string chunk(std::min(size, format::kChunkBytes), '\0');
  std::vector<std::uint32_t> chunks(size / format::kChunkBytes, crc32c(chunk));
  if (const std::uint64_t rest = size % format::kChunkBytes; rest != 0) {
    chunks.push_back(crc32c(std::string_view(chunk).substr(0, rest)));
  }
  const std::uint32_t whole = format::combine_chunks(chunks, size);
  return {whole, size > format::kLargePieceBytes ? std::move(chunks) : std::vector<std::uint32_t>()};
}

}  // namespace

Lazy lazy_zeros(const TensorInfo& tensor) { return std::make_shared<ZeroValue>(tensor); }

void add_blank_tensors(const std::string& prefix, const std::string& carrier, std::span<const TensorInfo* const> blanks,
                       const IoOptions& io, bool durable) {
  const std::shared_ptr<Storage> storage = storage_for(prefix, io);
  const std::unique_ptr<ReadableFile> file = storage->open(index_path(prefix));
  const format::BundleIndex index = format::read_bundle_index(file->status().size, ranges_of(*file));
  std::vector<format::BundleEntry> entries;
  const auto add = [&](const TensorInfo& tensor, std::size_t slice, format::Piece piece) {
    entries.push_back({tensor.name, tensor.dtype, &tensor.shape,
                       tensor.slices.empty() ? nullptr : &tensor.slices[slice], std::move(piece)});
  };
  format::Piece zeros;
  for (std::size_t position = 0; position < index.catalogue.tensors().size(); ++position) {
    const TensorInfo& tensor = index.catalogue.tensors()[position];
    const std::span<const format::Piece> pieces = index.catalogue.pieces(position);
    for (std::size_t slice = 0; slice < pieces.size(); ++slice) {
      add(tensor, slice, pieces[slice]);
    }
    zeros = tensor.name == carrier ? pieces[0] : zeros;
  }
  for (const TensorInfo* blank : blanks) {
    for (std::size_t slice = 0; slice < std::max<std::size_t>(blank->slices.size(), 1); ++slice) {
      const std::uint64_t size = byte_size(
          blank->dtype, blank->slices.empty() ? blank->shape : shape_of(resolve(blank->slices[slice], blank->shape)));
      add(*blank, slice, {zeros.file, zeros.offset, size, checksums_of_zeros(size)});
    }
  }
  publish_file(*storage, index_path(prefix), format::encode_bundle_index(index.header, entries), durable);
}

}  // namespace tensorkeep
