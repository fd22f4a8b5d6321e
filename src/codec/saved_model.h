#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/dtype.h"
#include "tensorkeep/slice.h"

namespace tensorkeep::format {

/// A tensor that a graph reads from its checkpoint.
struct RestoredTensor {
  std::string key;
  DType dtype = DType::kFloat32;
  /// That of the variable which receives it, with -1 for a size that may be anything. Nothing if the graph is silent.
  std::optional<Shape> shape{};
};

/// What the savers of a `saved_model.pb` read when it is loaded. Throws a CorruptError that names no file.
std::vector<RestoredTensor> find_restored_tensors(std::string_view saved_model);

/// The JSON in which the `keras_metadata.pb` of a SavedModel describes the whole model, or "". Throws likewise.
std::string find_keras_description(std::string_view keras_metadata);

}  // namespace tensorkeep::format
