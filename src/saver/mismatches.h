#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/restore_ops.h"

namespace tensorkeep::train {

/// Compares what a caller wants with what a checkpoint holds, and gathers every difference for one error.
class Mismatches {
 public:
  explicit Mismatches(const Reader& reader) : reader_(reader) {}

  /// The stored tensor `name`, or null after noting that it is missing. It is fastest for names in rising order.
  const TensorInfo* find(std::string_view name);

  /// Notes a difference, if there is one. A null `shape` fits any.
  void compare(const TensorInfo& stored, DType dtype, const Shape* shape);

  void add(std::string line) { different_.push_back(std::move(line)); }

  bool any() const { return !missing_.empty() || !different_.empty(); }

  /// Throws NotFoundError if any tensor is missing, and otherwise MismatchError if any differs.
  void throw_if_any() const;

 private:
  const Reader& reader_;
  /// The positions of the stored tensors that were asked for. The others are what a missing name may have meant.
  std::vector<std::size_t> found_;
  std::vector<std::string> missing_;
  std::vector<std::string> different_;
};

/// One tensor for each request, once all of them are known to fit.
std::vector<Tensor> read_as_requested(const Reader& reader, std::span<const RestoreRequest> requests);

}  // namespace tensorkeep::train
