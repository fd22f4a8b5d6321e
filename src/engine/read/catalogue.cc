#include "engine/read/catalogue.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "core/limits.h"
#include "tensor/dtypes.h"

namespace tensorkeep::format {

void Catalogue::add(TensorInfo info, std::span<Piece> pieces) {
  tensors_.push_back(std::move(info));
  first_piece_.push_back(pieces_.size());
  std::ranges::move(pieces, std::back_inserter(pieces_));
}

void Catalogue::add_unreadable(TensorInfo info, std::exception_ptr why) {
  unreadable_.emplace(tensors_.size(), std::move(why));
  add(std::move(info), {});
}

void Catalogue::reserve(std::size_t tensors) {
  tensors_.reserve(tensors);
  pieces_.reserve(tensors);
  first_piece_.reserve(tensors);
}

std::span<const Piece> Catalogue::pieces(std::size_t tensor) const {
  if (const auto found = unreadable_.find(tensor); found != unreadable_.end()) {
    std::rethrow_exception(found->second);
  }
  return std::span(pieces_).subspan(first_piece_[tensor], std::max<std::size_t>(tensors_[tensor].slices.size(), 1));
}

void require_known_dtype(DType dtype) {
  if (!is_known(dtype)) {
    throw UnsupportedError(fmt::format("its dtype has the number {}, which this version of tensorkeep does not know",
                                       static_cast<int>(dtype)));
  }
}

void add_stored_slice(TensorInfo& info, Slice slice) {
  if (info.slices.size() == limits::kSlicesPerTensor) {
    throw UnsupportedError(fmt::format("it has more slices than the limit of {}", limits::kSlicesPerTensor));
  }
  info.slices.push_back(std::move(slice));
}

}  // namespace tensorkeep::format
