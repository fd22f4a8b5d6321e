#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tensorkeep/dtype.h"
#include "tensorkeep/saver_def.h"
#include "tensorkeep/slice.h"

/// The `.meta` file beside a checkpoint, and the SaverDef in it or in a SavedModel.
namespace tensorkeep::format {

/// The SaverDef of a MetaGraphDef, or the first of a SavedModel. Throws a CorruptError that names no file.
std::optional<train::SaverDef> find_saver_def(std::string_view bytes);

/// One variable of the graph.
struct GraphVariable {
  /// In the checkpoint. Its node has this name too, where TensorFlow allows it.
  std::string key;
  DType dtype = DType::kFloat32;
  Shape shape{};
  ShapeAndSlice part_of{};
  bool trainable = false;
};

/// Throws UnsupportedError unless TensorFlow can run a graph with these names and with variables of these dtypes.
void check_meta_graph(const train::SaverDef& saver, std::span<const GraphVariable> variables);

/// A MetaGraphDef with the variables and with the three nodes that `saver` names. `filename` is their default path.
std::string encode_meta_graph(const train::SaverDef& saver, std::span<const GraphVariable> variables,
                              std::string_view filename);

}  // namespace tensorkeep::format
