#include "saver/mismatches.h"

#include <fmt/core.h>

#include "core/text.h"

namespace tensorkeep::train {

const TensorInfo* Mismatches::find(std::string_view name) {
  const std::span<const TensorInfo> tensors = reader_.tensors();
  const std::size_t next = found_.empty() ? 0 : found_.back() + 1;
  const TensorInfo* stored = next < tensors.size() && tensors[next].name == name ? &tensors[next] : reader_.find(name);
  if (stored == nullptr) {
    missing_.emplace_back(name);
  } else {
    found_.push_back(stored - tensors.data());
  }
  return stored;
}

void Mismatches::compare(const TensorInfo& stored, DType dtype, const Shape* shape) {
  if (stored.dtype != dtype || (shape != nullptr && *shape != stored.shape)) {
    add(fmt::format("{} is stored as {} {}, but {}{} is wanted", quote(stored.name), dtype_name(stored.dtype),
                    shape_text(stored.shape), dtype_name(dtype), shape == nullptr ? "" : " " + shape_text(*shape)));
  }
}

void Mismatches::throw_if_any() const {
  if (!any()) {
    return;
  }
  std::vector<std::string_view> unwanted;
  for (const TensorInfo& tensor : reader_.tensors()) {
    unwanted.push_back(tensor.name);
  }
  for (const std::size_t position : found_) {
    unwanted[position] = {};
  }
  std::erase(unwanted, std::string_view());
  // Each suggestion looks at every stored name.
  constexpr std::size_t kMostWithSuggestions = 20;
  std::string lines;
  std::size_t count = 0;
  // The slices of one tensor come one after another, and would each say the same.
  for (std::size_t position = 0; position < missing_.size(); ++position) {
    if (const std::string& name = missing_[position]; position == 0 || name != missing_[position - 1]) {
      lines += fmt::format("\n  {} is not stored{}", quote(name),
                           ++count <= kMostWithSuggestions ? suggest_names(name, unwanted) : "");
    }
  }
  for (std::size_t position = 0; position < different_.size(); ++position) {
    if (position == 0 || different_[position] != different_[position - 1]) {
      lines += "\n  " + different_[position];
      ++count;
    }
  }
  const std::string message =
      fmt::format("{}: {} cannot be restored:{}", reader_.path(), counted(count, "tensor"), lines);
  if (!missing_.empty()) {
    throw NotFoundError(message);
  }
  throw MismatchError(message);
}

std::vector<Tensor> read_as_requested(const Reader& reader, std::span<const RestoreRequest> requests) {
  Mismatches mismatches(reader);
  std::vector<ReadRequest> reads;
  reads.reserve(requests.size());
  for (const RestoreRequest& request : requests) {
    const ShapeAndSlice& wanted = request.shape_and_slice;
    if (const TensorInfo* stored = mismatches.find(request.name)) {
      mismatches.compare(*stored, request.dtype, wanted.shape.empty() ? nullptr : &wanted.shape);
    }
    reads.push_back({request.name, wanted.slice});
  }
  mismatches.throw_if_any();
  return reader.read_many(reads);
}

}  // namespace tensorkeep::train
