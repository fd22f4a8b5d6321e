#include "tools/convert/shared_zeros.h"

#include <algorithm>

#include "core/crc32c.h"
#include "engine/read/file_table.h"
#include "folder/commit.h"
#include "formats/v2/bundle.h"
#include "formats/v2/bundle_writer.h"
#include "tensor/copy.h"
#include "tools/common/tensor_expression.h"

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

/// The index `encoded`, with entries for `blanks` that point at the zeros of its tensor `carrier`.
std::string index_with_blanks(const std::string& encoded, const std::string& carrier,
                              std::span<const TensorInfo* const> blanks) {
  const format::BundleIndex index = format::read_bundle_index(encoded.size(), ranges_of(encoded, 0));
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
  return format::encode_bundle_index(index.header, entries);
}

/// A commit whose index is edited before it is published.
class EditingCommit final : public Commit {
 public:
  using Edit = std::function<std::string(const std::string& index)>;

  EditingCommit(const WritePlan& plan, Edit edit)
      : Commit(*plan.storage, plan.path, plan.options.format, plan.options.durable), edit_(std::move(edit)) {}

  std::string publish(const IndexEncoder& encode_index) override {
    return Commit::publish([&](int generation) { return edit_(encode_index(generation)); });
  }

 private:
  Edit edit_;
};

}  // namespace

std::string write_with_blanks(WritePlan plan, std::span<const TensorInfo* const> blanks) {
  const TensorInfo& largest = **std::ranges::max_element(blanks, {}, &TensorInfo::bytes);
  std::vector<const TensorInfo*> others(blanks.begin(), blanks.end());
  std::erase(others, &largest);
  const ZeroValue zeros(largest);
  plan.items.emplace_back(largest.name, stream_of(zeros), Placement());
  check_pieces(plan.items);
  const std::shared_ptr<Storage> storage = plan.storage;
  EditingCommit commit(plan, [&](const std::string& index) { return index_with_blanks(index, largest.name, others); });
  return write_bundle(std::move(plan), commit);
}

}  // namespace tensorkeep
