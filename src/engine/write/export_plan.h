#pragma once

#include <span>
#include <string>
#include <string_view>

#include "engine/write/write_plan.h"

/// What safetensors and npz share: they hold only whole tensors, and only some dtypes and names.
namespace tensorkeep {

/// As FormatWriter::obstacle.
using Obstacle = std::function<std::string(std::string_view name, DType dtype, const Shape& shape)>;

/// Replaces the slices of each tensor by one item that joins them, and warns of quantized types, which lose their mark.
/// Throws an UnsupportedError that names the tensors which the plan's format cannot hold, and InvalidArgumentError for
/// slices that leave a hole.
void prepare_export(WritePlan& plan, const Obstacle& obstacle);

}  // namespace tensorkeep
