#include "train/mismatches.h"

#include <fmt/core.h>

#include "core/text.h"

namespace tensorkeep::train {

bool Mismatches::compare(const TensorInfo& stored, DType dtype, const Shape* shape) {
  wanted_[&stored - reader_.tensors().data()] = true;
  if (stored.dtype == dtype && (shape == nullptr || *shape == stored.shape)) {
    return true;
  }
  add(fmt::format("{} is stored as {} {}, but {}{} is wanted", quote(stored.name), dtype_name(stored.dtype),
                  shape_text(stored.shape), dtype_name(dtype), shape == nullptr ? "" : " " + shape_text(*shape)));
  return false;
}

void Mismatches::throw_if_any() const {
  if (missing_.empty() && different_.empty()) {
    return;
  }
  std::vector<std::string_view> unwanted;
  for (std::size_t position = 0; position < wanted_.size(); ++position) {
    if (!wanted_[position]) {
      unwanted.push_back(reader_.tensors()[position].name);
    }
  }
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
      fmt::format("{}: {} cannot be restored, so none was:{}", reader_.path(), counted(count, "tensor"), lines);
  if (!missing_.empty()) {
    throw NotFoundError(message);
  }
  throw MismatchError(message);
}

}  // namespace tensorkeep::train
