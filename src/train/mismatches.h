#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/reader.h"

namespace tensorkeep::train {

/// Compares what a caller wants with what a checkpoint holds, and gathers every difference for one error.
class Mismatches {
 public:
  explicit Mismatches(const Reader& reader) : reader_(reader), wanted_(reader.tensors().size()) {}

  /// Notes that nothing is stored under `name`.
  void missing(std::string_view name) { missing_.emplace_back(name); }

  /// Notes a difference, if there is one, and returns whether there is none. A null `shape` fits any.
  bool compare(const TensorInfo& stored, DType dtype, const Shape* shape);

  void add(std::string line) { different_.push_back(std::move(line)); }

  /// Throws NotFoundError if any tensor is missing, and otherwise MismatchError if any differs.
  void throw_if_any() const;

 private:
  const Reader& reader_;
  /// Which stored tensors were asked for. The others are what a missing name may have meant.
  std::vector<bool> wanted_;
  std::vector<std::string> missing_;
  std::vector<std::string> different_;
};

}  // namespace tensorkeep::train
